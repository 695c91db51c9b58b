//! The public interface of version 0.1.0. `pin_rust.py` wrote this file: do not edit it.

mod fluid_bool {
    fn has_traits()
    where
        bool: From<fluid::Bool>,
        fluid::Bool: Clone,
        fluid::Bool: Copy,
        fluid::Bool: From<bool>,
        fluid::Bool: Send,
        fluid::Bool: Sync,
        fluid::Bool: Unpin,
        fluid::Bool: bytemuck::Pod,
        fluid::Bool: bytemuck::Zeroable,
        fluid::Bool: fluid::Element,
        fluid::Bool: std::fmt::Debug,
        fluid::Bool: std::panic::RefUnwindSafe,
        fluid::Bool: std::panic::UnwindSafe,
    {
    }
}

mod fluid_dtype {
    const _: () = assert!(fluid::DType::Bool as isize == 0);
    const _: () = assert!(fluid::DType::U8 as isize == 1);
    const _: () = assert!(fluid::DType::I8 as isize == 2);
    const _: () = assert!(fluid::DType::I16 as isize == 3);
    const _: () = assert!(fluid::DType::I32 as isize == 4);
    const _: () = assert!(fluid::DType::I64 as isize == 5);
    const _: () = assert!(fluid::DType::F16 as isize == 6);
    const _: () = assert!(fluid::DType::BF16 as isize == 7);
    const _: () = assert!(fluid::DType::F32 as isize == 8);
    const _: () = assert!(fluid::DType::F64 as isize == 9);
    const _: () = assert!(fluid::DType::C64 as isize == 10);
    const _: () = assert!(fluid::DType::C128 as isize == 11);
    const _: &[fluid::DType] = fluid::DType::ALL;
    const _: fn(fluid::DType) -> usize = fluid::DType::size;
    const _: fn(fluid::DType) -> &'static str = fluid::DType::name;
    const _: fn(&str) -> Option<fluid::DType> = fluid::DType::from_name;
    const _: fn(fluid::DType) -> bool = fluid::DType::is_float;
    const _: fn(fluid::DType) -> bool = fluid::DType::is_integer;
    const _: fn(fluid::DType) -> bool = fluid::DType::is_complex;
    fn has_traits()
    where
        fluid::DType: Clone,
        fluid::DType: Copy,
        fluid::DType: Send,
        fluid::DType: Sync,
        fluid::DType: Unpin,
        fluid::DType: std::cmp::Eq,
        fluid::DType: std::cmp::PartialEq,
        fluid::DType: std::fmt::Debug,
        fluid::DType: std::fmt::Display,
        fluid::DType: std::hash::Hash,
        fluid::DType: std::panic::RefUnwindSafe,
        fluid::DType: std::panic::UnwindSafe,
    {
    }
}

mod fluid_element {
    fn has_supertraits<T: fluid::Element>(value: T) -> impl bytemuck::Pod + Send + Sync {
        value
    }
    fn pin_dtype<T: fluid::Element>() -> fluid::DType {
        T::DTYPE
    }
    fn is_implemented()
    where
        fluid::Bool: fluid::Element,
        u8: fluid::Element,
        i8: fluid::Element,
        i16: fluid::Element,
        i32: fluid::Element,
        i64: fluid::Element,
        half::f16: fluid::Element,
        half::bf16: fluid::Element,
        f32: fluid::Element,
        f64: fluid::Element,
        num_complex::Complex32: fluid::Element,
        num_complex::Complex64: fluid::Element,
    {
    }
}

mod fluid_error {
    fn pin_new<Arg1: Into<String>>() {
        let _: fn(fluid::ErrorKind, Arg1) -> fluid::Error = fluid::Error::new;
    }
    const _: fn(&fluid::Error) -> fluid::ErrorKind = fluid::Error::kind;
    const _: for<'a> fn(&'a fluid::Error) -> &'a str = fluid::Error::message;
    fn pin_context<Arg1: Into<String>>() {
        let _: fn(fluid::Error, Arg1) -> fluid::Error = fluid::Error::context;
    }
    fn has_traits()
    where
        fluid::Error: Clone,
        fluid::Error: From<std::io::Error>,
        fluid::Error: Send,
        fluid::Error: Sync,
        fluid::Error: Unpin,
        fluid::Error: std::error::Error,
        fluid::Error: std::fmt::Debug,
        fluid::Error: std::fmt::Display,
        fluid::Error: std::panic::RefUnwindSafe,
        fluid::Error: std::panic::UnwindSafe,
    {
    }
}

mod fluid_error_kind {
    const _: () = assert!(fluid::ErrorKind::InvalidArgument as isize == 0);
    const _: () = assert!(fluid::ErrorKind::NotFound as isize == 1);
    const _: () = assert!(fluid::ErrorKind::OutOfRange as isize == 2);
    const _: () = assert!(fluid::ErrorKind::ResourceExhausted as isize == 3);
    const _: () = assert!(fluid::ErrorKind::PreconditionNotMet as isize == 4);
    const _: () = assert!(fluid::ErrorKind::PermissionDenied as isize == 5);
    const _: () = assert!(fluid::ErrorKind::Unimplemented as isize == 6);
    const _: () = assert!(fluid::ErrorKind::ExecutionTimeout as isize == 7);
    const _: () = assert!(fluid::ErrorKind::Unavailable as isize == 8);
    const _: () = assert!(fluid::ErrorKind::External as isize == 9);
    const _: () = assert!(fluid::ErrorKind::Fatal as isize == 10);
    const _: () = assert!(fluid::ErrorKind::Interrupted as isize == 11);
    fn has_traits()
    where
        fluid::ErrorKind: Clone,
        fluid::ErrorKind: Copy,
        fluid::ErrorKind: Send,
        fluid::ErrorKind: Sync,
        fluid::ErrorKind: Unpin,
        fluid::ErrorKind: std::cmp::Eq,
        fluid::ErrorKind: std::cmp::PartialEq,
        fluid::ErrorKind: std::fmt::Debug,
        fluid::ErrorKind: std::hash::Hash,
        fluid::ErrorKind: std::panic::RefUnwindSafe,
        fluid::ErrorKind: std::panic::UnwindSafe,
    {
    }
}

mod fluid_inspection {
    const _: fn(fluid::Inspection) -> [std::path::PathBuf; 1] = |value| [value.file];
    const _: fn(fluid::Inspection) -> [String; 1] = |value| [value.format];
    const _: fn(fluid::Inspection) -> [Vec<fluid::TensorSpec>; 1] = |value| [value.inputs];
    const _: fn(fluid::Inspection) -> [Vec<fluid::TensorSpec>; 1] = |value| [value.outputs];
    const _: fn(fluid::Inspection) -> [usize; 1] = |value| [value.parameter_count];
    const _: fn(fluid::Inspection) -> [Option<fluid::Error>; 1] = |value| [value.weights_error];
    const _: fn(fluid::Inspection) -> [Vec<fluid::OpReport>; 1] = |value| [value.ops];
    const _: fn() -> Vec<&'static str> = fluid::Inspection::stages;
    const _: fn(&fluid::Inspection, &str) -> fluid::Result<String> = fluid::Inspection::ir;
    const _: fn(&fluid::Inspection, &str) -> fluid::Result<String> = fluid::Inspection::dot;
    fn has_traits()
    where
        fluid::Inspection: Send,
        fluid::Inspection: Sync,
        fluid::Inspection: Unpin,
    {
    }
}

mod fluid_model {
    fn pin_load<Arg1: AsRef<std::path::Path>>() {
        let _: fn(Arg1, &fluid::Options) -> fluid::Result<fluid::Model> = fluid::Model::load;
    }
    const _: fn(&[u8], &[u8], &fluid::Options) -> fluid::Result<fluid::Model> = fluid::Model::from_bytes;
    const _: for<'a> fn(&'a fluid::Model) -> &'a [fluid::TensorSpec] = fluid::Model::inputs;
    const _: for<'a> fn(&'a fluid::Model) -> &'a [fluid::TensorSpec] = fluid::Model::outputs;
    const _: for<'a> fn(&'a fluid::Model) -> &'a fluid::Place = fluid::Model::place;
    const _: fn(&fluid::Model) -> usize = fluid::Model::threads;
    const _: fn(&fluid::Model, &[(&str, &fluid::Tensor)]) -> fluid::Result<Vec<fluid::Tensor>> =
        fluid::Model::run;
    const _: fn(&fluid::Model, &[(&str, &fluid::Tensor)]) -> fluid::Result<Vec<fluid::Tensor>> =
        fluid::Model::run_on_device;
    const _: fn(
        &fluid::Model,
        &[(&str, &fluid::Tensor)],
    ) -> fluid::Result<(Vec<fluid::Tensor>, fluid::Profile)> = fluid::Model::profile;
    const _: fn(&fluid::Model) -> fluid::Result<std::collections::BTreeMap<String, fluid::Tensor>> =
        fluid::Model::parameters;
    fn pin_save_parameters<Arg1: AsRef<std::path::Path>>() {
        let _: fn(&fluid::Model, Arg1) -> fluid::Result<()> = fluid::Model::save_parameters;
    }
    const _: fn(&fluid::Model) = fluid::Model::release_memory;
    fn has_traits()
    where
        fluid::Model: Send,
        fluid::Model: Sync,
        fluid::Model: Unpin,
        fluid::Model: std::fmt::Debug,
    {
    }
}

mod fluid_op_report {
    const _: fn(fluid::OpReport) -> [String; 1] = |value| [value.name];
    const _: fn(fluid::OpReport) -> [String; 1] = |value| [value.origin];
    const _: fn(fluid::OpReport) -> [fluid::Place; 1] = |value| [value.place];
    const _: fn(fluid::OpReport) -> [String; 1] = |value| [value.kernel];
    const _: fn(fluid::OpReport) -> [Option<String>; 1] = |value| [value.stream];
    const _: fn(fluid::OpReport) -> [bool; 1] = |value| [value.is_fallback];
    const _: fn(fluid::OpReport) -> [Option<String>; 1] = |value| [value.reason];
    fn has_traits()
    where
        fluid::OpReport: Clone,
        fluid::OpReport: Send,
        fluid::OpReport: Sync,
        fluid::OpReport: Unpin,
        fluid::OpReport: std::fmt::Debug,
        fluid::OpReport: std::panic::RefUnwindSafe,
        fluid::OpReport: std::panic::UnwindSafe,
    {
    }
}

mod fluid_options {
    const _: fn() -> fluid::Options = fluid::Options::new;
    fn pin_params<Arg1: Into<std::path::PathBuf>>() {
        let _: fn(fluid::Options, Arg1) -> fluid::Options = fluid::Options::params;
    }
    const _: fn(fluid::Options, fluid::Place) -> fluid::Options = fluid::Options::place;
    const _: fn(fluid::Options, usize) -> fluid::Options = fluid::Options::threads;
    const _: fn(fluid::Options, bool) -> fluid::Options = fluid::Options::optimize;
    const _: fn(fluid::Options, bool) -> fluid::Options = fluid::Options::fallback;
    const _: fn(fluid::Options, bool) -> fluid::Options = fluid::Options::tf32;
    const _: fn(fluid::Options, usize) -> fluid::Options = fluid::Options::memory_limit;
    fn has_traits()
    where
        fluid::Options: Clone,
        fluid::Options: Default,
        fluid::Options: Send,
        fluid::Options: Sync,
        fluid::Options: Unpin,
        fluid::Options: std::fmt::Debug,
        fluid::Options: std::panic::RefUnwindSafe,
        fluid::Options: std::panic::UnwindSafe,
    {
    }
}

mod fluid_place {
    const _: fluid::Place = fluid::Place::Cpu;
    const _: fn(u32) -> fluid::Place = fluid::Place::Gpu;
    const _: fluid::Place = fluid::Place::GpuPinned;
    const _: fn(u32) -> fluid::Place = fluid::Place::Xpu;
    const _: fn(u32) -> fluid::Place = fluid::Place::Ipu;
    const _: fn(std::sync::Arc<str>, u32) -> fluid::Place = fluid::Place::Custom;
    const _: fn(&fluid::Place) -> bool = fluid::Place::is_accelerator;
    const _: fn(&fluid::Place) -> Option<u32> = fluid::Place::index;
    fn has_traits()
    where
        fluid::Place: Clone,
        fluid::Place: Default,
        fluid::Place: Send,
        fluid::Place: Sync,
        fluid::Place: Unpin,
        fluid::Place: std::cmp::Eq,
        fluid::Place: std::cmp::PartialEq,
        fluid::Place: std::fmt::Debug,
        fluid::Place: std::fmt::Display,
        fluid::Place: std::hash::Hash,
        fluid::Place: std::panic::RefUnwindSafe,
        fluid::Place: std::panic::UnwindSafe,
        fluid::Place: std::str::FromStr<Err = fluid::Error>,
    {
    }
}

mod fluid_profile {
    const _: fn(&fluid::Profile) -> std::time::Duration = fluid::Profile::duration;
    const _: for<'a> fn(&'a fluid::Profile) -> &'a [fluid::Span] = fluid::Profile::spans;
    const _: fn(&fluid::Profile) -> String = fluid::Profile::to_chrome_trace;
    fn has_traits()
    where
        fluid::Profile: Clone,
        fluid::Profile: Send,
        fluid::Profile: Sync,
        fluid::Profile: Unpin,
        fluid::Profile: std::fmt::Debug,
        fluid::Profile: std::panic::RefUnwindSafe,
        fluid::Profile: std::panic::UnwindSafe,
    {
    }
}

mod fluid_program_pair {
    const _: fn(&[u8], &[u8], &fluid::Options) -> fluid::Result<fluid::ProgramPair> = fluid::ProgramPair::new;
    const _: fn(&fluid::ProgramPair, &mut fluid::Scope, &[&str]) -> fluid::Result<()> =
        fluid::ProgramPair::forward;
    const _: fn(&fluid::ProgramPair, &mut fluid::Scope, &[&str]) -> fluid::Result<()> =
        fluid::ProgramPair::backward;
    const _: fn(&fluid::ProgramPair) -> Vec<String> = fluid::ProgramPair::programs;
    fn has_traits()
    where
        fluid::ProgramPair: Send,
        fluid::ProgramPair: Sync,
        fluid::ProgramPair: Unpin,
        fluid::ProgramPair: std::fmt::Debug,
    {
    }
}

mod fluid_result {
    fn is_alias<T, E>(value: fluid::Result<T, E>) -> [std::result::Result<T, E>; 1] {
        [value]
    }
    const _: fn(fluid::Result<()>) -> fluid::Result<(), fluid::Error> = |value| value;
}

mod fluid_scope {
    fn is_alias(value: fluid::Scope) -> [std::collections::BTreeMap<String, fluid::Tensor>; 1] {
        [value]
    }
}

mod fluid_span {
    const _: fn(fluid::Span) -> [usize; 1] = |value| [value.index];
    const _: fn(fluid::Span) -> [String; 1] = |value| [value.name];
    const _: fn(fluid::Span) -> [String; 1] = |value| [value.kernel];
    const _: fn(fluid::Span) -> [String; 1] = |value| [value.origin];
    const _: fn(fluid::Span) -> [fluid::Place; 1] = |value| [value.place];
    const _: fn(fluid::Span) -> [Option<String>; 1] = |value| [value.stream];
    const _: fn(fluid::Span) -> [Vec<Vec<usize>>; 1] = |value| [value.input_shapes];
    const _: fn(fluid::Span) -> [Vec<Vec<usize>>; 1] = |value| [value.output_shapes];
    const _: fn(fluid::Span) -> [std::time::Duration; 1] = |value| [value.start];
    const _: fn(fluid::Span) -> [std::time::Duration; 1] = |value| [value.duration];
    const _: fn(fluid::Span) -> [f64; 1] = |value| [value.flops];
    fn has_traits()
    where
        fluid::Span: Clone,
        fluid::Span: Send,
        fluid::Span: Sync,
        fluid::Span: Unpin,
        fluid::Span: std::fmt::Debug,
        fluid::Span: std::panic::RefUnwindSafe,
        fluid::Span: std::panic::UnwindSafe,
    {
    }
}

mod fluid_tensor {
    #[cfg(feature = "ndarray")]
    fn pin_from_ndarray<T: fluid::Element, D: ndarray::Dimension, Arg1: ndarray::Data<Elem = T>>() {
        let _: fn(&ndarray::ArrayBase<Arg1, D>) -> fluid::Result<fluid::Tensor> =
            fluid::Tensor::from_ndarray::<T, D>;
    }
    #[cfg(feature = "ndarray")]
    fn pin_as_ndarray<T: fluid::Element>() {
        let _: for<'a> fn(&'a fluid::Tensor) -> fluid::Result<ndarray::ArrayViewD<'a, T>> =
            fluid::Tensor::as_ndarray::<T>;
    }
    const _: unsafe fn(&mut fluid::Tensor) -> fluid::Result<Vec<u8>> = fluid::Tensor::share;
    const _: unsafe fn(&[u8]) -> fluid::Result<fluid::Tensor> = fluid::Tensor::open_shared;
    const _: fn(&fluid::Tensor) -> bool = fluid::Tensor::is_shared;
    fn pin_new<T: fluid::Element>() {
        let _: fn(&[usize], &[T]) -> fluid::Result<fluid::Tensor> = fluid::Tensor::new::<T>;
    }
    const _: fn(fluid::DType, &[usize], &[u8]) -> fluid::Result<fluid::Tensor> = fluid::Tensor::from_bytes;
    const _: fn(fluid::DType, &[usize]) -> fluid::Result<fluid::Tensor> = fluid::Tensor::zeros;
    const _: fn(&fluid::Tensor) -> fluid::DType = fluid::Tensor::dtype;
    const _: for<'a> fn(&'a fluid::Tensor) -> &'a [usize] = fluid::Tensor::shape;
    const _: for<'a> fn(&'a fluid::Tensor) -> &'a fluid::Place = fluid::Tensor::place;
    const _: for<'a> fn(&'a fluid::Tensor) -> &'a [Vec<usize>] = fluid::Tensor::lod;
    const _: fn(fluid::Tensor, Vec<Vec<usize>>) -> fluid::Result<fluid::Tensor> = fluid::Tensor::with_lod;
    fn pin_data<T: fluid::Element>() {
        let _: for<'a> fn(&'a fluid::Tensor) -> fluid::Result<&'a [T]> = fluid::Tensor::data::<T>;
    }
    fn pin_data_mut<T: fluid::Element>() {
        let _: for<'a> fn(&'a mut fluid::Tensor) -> fluid::Result<&'a mut [T]> = fluid::Tensor::data_mut::<T>;
    }
    const _: for<'a> fn(&'a fluid::Tensor) -> fluid::Result<&'a [u8]> = fluid::Tensor::bytes;
    const _: for<'a> fn(&'a mut fluid::Tensor) -> fluid::Result<&'a mut [u8]> = fluid::Tensor::bytes_mut;
    const _: fn(&fluid::Tensor, fluid::DType) -> fluid::Result<fluid::Tensor> = fluid::Tensor::cast;
    const _: fn(
        &fluid::Tensor,
        &fluid::Place,
        Option<&fluid::device::Stream>,
    ) -> fluid::Result<fluid::Tensor> = fluid::Tensor::to;
    const _: fn(&mut fluid::Tensor, &fluid::Tensor, Option<&fluid::device::Stream>) -> fluid::Result<()> =
        fluid::Tensor::copy_from;
    fn has_traits()
    where
        fluid::Tensor: Clone,
        fluid::Tensor: Send,
        fluid::Tensor: Sync,
        fluid::Tensor: Unpin,
        fluid::Tensor: std::fmt::Debug,
    {
    }
}

mod fluid_tensor_spec {
    const _: fn(fluid::TensorSpec) -> [String; 1] = |value| [value.name];
    const _: fn(fluid::TensorSpec) -> [fluid::DType; 1] = |value| [value.dtype];
    const _: fn(fluid::TensorSpec) -> [Vec<Option<usize>>; 1] = |value| [value.shape];
    fn has_traits()
    where
        fluid::TensorSpec: Clone,
        fluid::TensorSpec: Send,
        fluid::TensorSpec: Sync,
        fluid::TensorSpec: Unpin,
        fluid::TensorSpec: std::cmp::Eq,
        fluid::TensorSpec: std::cmp::PartialEq,
        fluid::TensorSpec: std::fmt::Debug,
        fluid::TensorSpec: std::fmt::Display,
        fluid::TensorSpec: std::panic::RefUnwindSafe,
        fluid::TensorSpec: std::panic::UnwindSafe,
    {
    }
}

mod fluid_device_event {
    const _: fn(&fluid::Place) -> fluid::Result<fluid::device::Event> = fluid::device::Event::new;
    const _: for<'a> fn(&'a fluid::device::Event) -> &'a fluid::Place = fluid::device::Event::place;
    const _: fn(&fluid::device::Event, &fluid::device::Stream) -> fluid::Result<()> =
        fluid::device::Event::record;
    const _: fn(&fluid::device::Event) -> fluid::Result<()> = fluid::device::Event::synchronize;
    const _: fn(&fluid::device::Event) -> fluid::Result<bool> = fluid::device::Event::query;
    fn has_traits()
    where
        fluid::device::Event: Send,
        fluid::device::Event: Sync,
        fluid::device::Event: Unpin,
        fluid::device::Event: std::fmt::Debug,
    {
    }
}

mod fluid_device_memory_stats {
    const _: fn(fluid::device::MemoryStats) -> [usize; 1] = |value| [value.allocated];
    const _: fn(fluid::device::MemoryStats) -> [usize; 1] = |value| [value.peak];
    const _: fn(fluid::device::MemoryStats) -> [usize; 1] = |value| [value.allocations];
    const _: fn(fluid::device::MemoryStats) -> [usize; 1] = |value| [value.cached];
    fn has_traits()
    where
        fluid::device::MemoryStats: Clone,
        fluid::device::MemoryStats: Copy,
        fluid::device::MemoryStats: Default,
        fluid::device::MemoryStats: Send,
        fluid::device::MemoryStats: Sync,
        fluid::device::MemoryStats: Unpin,
        fluid::device::MemoryStats: std::cmp::Eq,
        fluid::device::MemoryStats: std::cmp::PartialEq,
        fluid::device::MemoryStats: std::fmt::Debug,
        fluid::device::MemoryStats: std::panic::RefUnwindSafe,
        fluid::device::MemoryStats: std::panic::UnwindSafe,
    {
    }
}

mod fluid_device_priority {
    const _: () = assert!(fluid::device::Priority::High as isize == 0);
    const _: () = assert!(fluid::device::Priority::Normal as isize == 1);
    fn has_traits()
    where
        fluid::device::Priority: Clone,
        fluid::device::Priority: Copy,
        fluid::device::Priority: Default,
        fluid::device::Priority: Send,
        fluid::device::Priority: Sync,
        fluid::device::Priority: Unpin,
        fluid::device::Priority: std::cmp::Eq,
        fluid::device::Priority: std::cmp::Ord,
        fluid::device::Priority: std::cmp::PartialEq,
        fluid::device::Priority: std::cmp::PartialOrd,
        fluid::device::Priority: std::fmt::Debug,
        fluid::device::Priority: std::hash::Hash,
        fluid::device::Priority: std::panic::RefUnwindSafe,
        fluid::device::Priority: std::panic::UnwindSafe,
    {
    }
}

mod fluid_device_stream {
    const _: fn(&fluid::Place, fluid::device::Priority) -> fluid::Result<fluid::device::Stream> =
        fluid::device::Stream::new;
    const _: fn(&fluid::Place) -> fluid::Result<fluid::device::Stream> = fluid::device::Stream::current;
    const _: for<'a> fn(&'a fluid::device::Stream) -> &'a fluid::Place = fluid::device::Stream::place;
    const _: fn(&fluid::device::Stream) -> fluid::device::Priority = fluid::device::Stream::priority;
    const _: fn(&fluid::device::Stream) -> fluid::Result<()> = fluid::device::Stream::synchronize;
    const _: fn(&fluid::device::Stream) -> fluid::Result<bool> = fluid::device::Stream::query;
    const _: fn(&fluid::device::Stream, &fluid::device::Event) -> fluid::Result<()> =
        fluid::device::Stream::wait_event;
    fn has_traits()
    where
        fluid::device::Stream: Clone,
        fluid::device::Stream: Send,
        fluid::device::Stream: Sync,
        fluid::device::Stream: Unpin,
        fluid::device::Stream: std::fmt::Debug,
    {
    }
}

mod fluid_device_current_fn {
    const _: fn(&fluid::Place) -> fluid::Result<fluid::Place> = fluid::device::current;
}

mod fluid_device_empty_cache_fn {
    const _: fn(&fluid::Place) -> fluid::Result<()> = fluid::device::empty_cache;
}

mod fluid_device_memory_stats_fn {
    const _: fn(&fluid::Place) -> fluid::Result<fluid::device::MemoryStats> = fluid::device::memory_stats;
}

mod fluid_device_places_fn {
    const _: fn() -> Vec<fluid::Place> = fluid::device::places;
}

mod fluid_device_set_current_fn {
    const _: fn(&fluid::Place) -> fluid::Result<()> = fluid::device::set_current;
}

mod fluid_device_synchronize_fn {
    const _: fn(&fluid::Place) -> fluid::Result<()> = fluid::device::synchronize;
}

mod fluid_distributed_group {
    const _: fn(&fluid::distributed::Group) -> usize = fluid::distributed::Group::rank;
    const _: fn(&fluid::distributed::Group) -> usize = fluid::distributed::Group::size;
    const _: fn(&fluid::distributed::Group) -> &'static str = fluid::distributed::Group::transport;
    const _: fn(&fluid::distributed::Group, &[usize]) -> fluid::Result<Option<fluid::distributed::Group>> =
        fluid::distributed::Group::subgroup;
    const _: fn(&fluid::distributed::Group, i64) -> fluid::Result<()> =
        fluid::distributed::Group::use_as_ring;
    const _: fn(&fluid::distributed::Group) -> fluid::Result<()> = fluid::distributed::Group::barrier;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        fluid::distributed::ReduceOp,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::all_reduce;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        &fluid::Tensor,
        fluid::distributed::ReduceOp,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::all_reduce_into;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        usize,
        fluid::distributed::ReduceOp,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::reduce;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        usize,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::broadcast;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        &fluid::Tensor,
        Option<std::ops::Range<usize>>,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::all_gather;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        &fluid::Tensor,
        fluid::distributed::ReduceOp,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::reduce_scatter;
    const _: fn(
        &fluid::distributed::Group,
        Option<&mut fluid::Tensor>,
        &fluid::Tensor,
        usize,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::gather;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        Option<&fluid::Tensor>,
        usize,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::scatter;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        &fluid::Tensor,
        Option<(&[usize], &[usize])>,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::all_to_all;
    const _: fn(
        &fluid::distributed::Group,
        &fluid::Tensor,
        usize,
        Option<std::ops::Range<usize>>,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::send;
    const _: fn(
        &fluid::distributed::Group,
        &mut fluid::Tensor,
        usize,
        Option<std::ops::Range<usize>>,
        fluid::distributed::Mode,
    ) -> fluid::Result<fluid::distributed::Task> = fluid::distributed::Group::recv;
    fn has_traits()
    where
        fluid::distributed::Group: Clone,
        fluid::distributed::Group: Send,
        fluid::distributed::Group: Sync,
        fluid::distributed::Group: Unpin,
        fluid::distributed::Group: std::fmt::Debug,
        fluid::distributed::Group: std::panic::RefUnwindSafe,
        fluid::distributed::Group: std::panic::UnwindSafe,
    {
    }
}

mod fluid_distributed_mode {
    const _: () = assert!(fluid::distributed::Mode::Sync as isize == 0);
    const _: () = assert!(fluid::distributed::Mode::Async as isize == 1);
    const _: () = assert!(fluid::distributed::Mode::OnCalcStream as isize == 2);
    fn has_traits()
    where
        fluid::distributed::Mode: Clone,
        fluid::distributed::Mode: Copy,
        fluid::distributed::Mode: Default,
        fluid::distributed::Mode: Send,
        fluid::distributed::Mode: Sync,
        fluid::distributed::Mode: Unpin,
        fluid::distributed::Mode: std::cmp::Eq,
        fluid::distributed::Mode: std::cmp::PartialEq,
        fluid::distributed::Mode: std::fmt::Debug,
        fluid::distributed::Mode: std::panic::RefUnwindSafe,
        fluid::distributed::Mode: std::panic::UnwindSafe,
    {
    }
}

mod fluid_distributed_reduce_op {
    const _: () = assert!(fluid::distributed::ReduceOp::Sum as isize == 0);
    const _: () = assert!(fluid::distributed::ReduceOp::Max as isize == 1);
    const _: () = assert!(fluid::distributed::ReduceOp::Min as isize == 2);
    const _: () = assert!(fluid::distributed::ReduceOp::Product as isize == 3);
    const _: () = assert!(fluid::distributed::ReduceOp::Average as isize == 4);
    fn has_traits()
    where
        fluid::distributed::ReduceOp: Clone,
        fluid::distributed::ReduceOp: Copy,
        fluid::distributed::ReduceOp: Send,
        fluid::distributed::ReduceOp: Sync,
        fluid::distributed::ReduceOp: Unpin,
        fluid::distributed::ReduceOp: std::cmp::Eq,
        fluid::distributed::ReduceOp: std::cmp::PartialEq,
        fluid::distributed::ReduceOp: std::fmt::Debug,
        fluid::distributed::ReduceOp: std::hash::Hash,
        fluid::distributed::ReduceOp: std::panic::RefUnwindSafe,
        fluid::distributed::ReduceOp: std::panic::UnwindSafe,
    {
    }
}

mod fluid_distributed_task {
    const _: fn(&fluid::distributed::Task) -> fluid::Result<()> = fluid::distributed::Task::wait;
    const _: fn(&fluid::distributed::Task) -> fluid::Result<()> = fluid::distributed::Task::synchronize;
    const _: fn(&fluid::distributed::Task) -> fluid::Result<bool> = fluid::distributed::Task::is_completed;
    fn has_traits()
    where
        fluid::distributed::Task: Send,
        fluid::distributed::Task: Sync,
        fluid::distributed::Task: Unpin,
        fluid::distributed::Task: std::fmt::Debug,
    {
    }
}

mod fluid_distributed_init_fn {
    const _: fn(Option<std::time::Duration>) -> fluid::Result<fluid::distributed::Group> =
        fluid::distributed::init;
}

mod fluid_distributed_launched_rank_fn {
    const _: fn() -> Option<usize> = fluid::distributed::launched_rank;
}

mod fluid_inspect_fn {
    fn pin_inspect<Arg1: AsRef<std::path::Path>>() {
        let _: fn(Arg1, &fluid::Options) -> fluid::Result<fluid::Inspection> = fluid::inspect;
    }
}

mod fluid_interruptible_fn {
    fn pin_interruptible<T, Arg1: FnOnce() -> T>() {
        let _: fn(&dyn Fn() -> bool, Arg1) -> T = fluid::interruptible::<T>;
    }
}

mod oarlock_main_fn {
    fn pin_main<Arg1: IntoIterator<Item = std::ffi::OsString>>() {
        let _: fn(Arg1) -> u8 = oarlock::main;
    }
}
