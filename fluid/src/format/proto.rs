//! The parts of Paddle's `framework.proto` that inference reads.

use prost::Message;

#[derive(Message)]
pub(super) struct ProgramDesc {
    #[prost(message, repeated, tag = "1")]
    pub blocks: Vec<BlockDesc>,
}

#[derive(Message)]
pub(super) struct BlockDesc {
    #[prost(int32, tag = "2")]
    pub parent: i32,
    #[prost(message, repeated, tag = "3")]
    pub vars: Vec<VarDesc>,
    #[prost(message, repeated, tag = "4")]
    pub ops: Vec<OpDesc>,
}

#[derive(Message)]
pub(super) struct VarDesc {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub var_type: VarType,
    #[prost(bool, tag = "3")]
    pub persistable: bool,
}

#[derive(Message)]
pub(super) struct VarType {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(message, optional, tag = "3")]
    pub dense: Option<DenseTensorDesc>,
    #[prost(message, optional, tag = "4")]
    pub array: Option<DenseTensorDesc>,
}

#[derive(Message)]
pub(super) struct DenseTensorDesc {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorDesc,
}

#[derive(Message)]
pub(super) struct TensorDesc {
    #[prost(int32, required, tag = "1")]
    pub dtype: i32,
    #[prost(int64, repeated, packed = "false", tag = "2")]
    pub dims: Vec<i64>,
}

#[derive(Message)]
pub(super) struct OpDesc {
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<OpVar>,
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<OpVar>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(message, repeated, tag = "4")]
    pub attrs: Vec<OpAttr>,
}

#[derive(Message)]
pub(super) struct OpVar {
    #[prost(string, tag = "1")]
    pub slot: String,
    #[prost(string, repeated, tag = "2")]
    pub variables: Vec<String>,
}

/// Its texts are bytes, since stack traces come in whatever encoding the exporting machine had.
#[derive(Message)]
pub(super) struct OpAttr {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub kind: i32,
    #[prost(int32, tag = "3")]
    pub int: i32,
    #[prost(float, tag = "4")]
    pub float: f32,
    #[prost(bytes = "vec", tag = "5")]
    pub text: Vec<u8>,
    #[prost(int32, repeated, tag = "6")]
    pub ints: Vec<i32>,
    #[prost(float, repeated, tag = "7")]
    pub floats: Vec<f32>,
    #[prost(bytes = "vec", repeated, tag = "8")]
    pub texts: Vec<Vec<u8>>,
    #[prost(bool, tag = "10")]
    pub flag: bool,
    #[prost(bool, repeated, tag = "11")]
    pub flags: Vec<bool>,
    #[prost(int32, tag = "12")]
    pub block: i32,
    #[prost(int64, tag = "13")]
    pub long: i64,
    #[prost(int64, repeated, tag = "15")]
    pub longs: Vec<i64>,
    #[prost(double, repeated, tag = "16")]
    pub doubles: Vec<f64>,
    #[prost(string, tag = "17")]
    pub variable: String,
    #[prost(string, repeated, tag = "18")]
    pub variables: Vec<String>,
    #[prost(double, tag = "19")]
    pub double: f64,
    #[prost(message, optional, boxed, tag = "20")]
    pub scalar: Option<Box<Scalar>>,
    #[prost(message, repeated, tag = "21")]
    pub scalars: Vec<Scalar>,
}

#[derive(Message)]
pub(super) struct Scalar {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(bool, tag = "2")]
    pub flag: bool,
    #[prost(int64, tag = "3")]
    pub long: i64,
    #[prost(double, tag = "4")]
    pub double: f64,
}
