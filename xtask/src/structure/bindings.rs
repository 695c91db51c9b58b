//! Finds each `let` and assignment that builds a tuple or an array only to unpack it.

use proc_macro2::{Group, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Expr, Pat};

/// The lines of `file` that have such a binding, in order.
pub fn find(file: &syn::File) -> Vec<usize> {
    let mut finder = Finder::default();
    finder.visit_file(file);
    finder.lines.sort_unstable();
    finder.lines
}

#[derive(Default)]
struct Finder {
    lines: Vec<usize>,
}

impl Finder {
    /// Examines a macro's tokens. Their grammar is unknown, so each group is tried as a list of statements.
    fn visit_tokens(&mut self, tokens: TokenStream) {
        if let Ok(statements) = syn::parse::Parser::parse2(syn::Block::parse_within, tokens.clone()) {
            for statement in &statements {
                self.visit_stmt(statement);
            }
            return;
        }
        for token in tokens {
            if let TokenTree::Group(group) = token {
                self.visit_tokens(group.stream());
            }
        }
    }
}

impl Visit<'_> for Finder {
    fn visit_local(&mut self, local: &syn::Local) {
        if unpacks(&local.pat) && local.init.as_ref().is_some_and(|init| builds(&init.expr)) {
            self.lines.push(local.let_token.span.start().line);
        }
        visit::visit_local(self, local);
    }

    fn visit_expr_let(&mut self, condition: &syn::ExprLet) {
        if unpacks(&condition.pat) && builds(&condition.expr) {
            self.lines.push(condition.let_token.span.start().line);
        }
        visit::visit_expr_let(self, condition);
    }

    fn visit_expr_assign(&mut self, assignment: &syn::ExprAssign) {
        if matches!(*assignment.left, Expr::Tuple(_) | Expr::Array(_)) && builds(&assignment.right) {
            self.lines.push(assignment.eq_token.span.start().line);
        }
        visit::visit_expr_assign(self, assignment);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.visit_tokens(without_dollars(invocation.tokens.clone()));
    }
}

/// Turns each `$name` into `name`, so that most of a macro's definition parses as ordinary code.
fn without_dollars(tokens: TokenStream) -> TokenStream {
    let mut kept = TokenStream::new();
    for token in tokens {
        match token {
            TokenTree::Punct(punctuation) if punctuation.as_char() == '$' => {}
            TokenTree::Group(group) => {
                let inner = Group::new(group.delimiter(), without_dollars(group.stream()));
                kept.extend([TokenTree::Group(inner)]);
            }
            token => kept.extend([token]),
        }
    }
    kept
}

/// Whether a pattern takes a tuple or an array apart.
fn unpacks(pattern: &Pat) -> bool {
    match pattern {
        Pat::Tuple(_) | Pat::Slice(_) => true,
        Pat::Type(typed) => unpacks(&typed.pat),
        Pat::Paren(inner) => unpacks(&inner.pat),
        _ => false,
    }
}

/// Whether an expression makes a tuple or an array on the spot from separate values.
fn builds(expression: &Expr) -> bool {
    match expression {
        Expr::Tuple(tuple) => !tuple.elems.is_empty(),
        Expr::Array(_) | Expr::Repeat(_) => true,
        Expr::Paren(inner) => builds(&inner.expr),
        Expr::Reference(inner) => builds(&inner.expr),
        Expr::MethodCall(call) => call.method == "map" && builds(&call.receiver),
        Expr::Unsafe(inner) => {
            matches!(&inner.block.stmts[..], [syn::Stmt::Expr(value, None)] if builds(value))
        }
        Expr::Call(call) => {
            let Expr::Path(function) = &*call.func else { return false };
            function.path.segments.last().is_some_and(|name| name.ident == "default")
        }
        _ => false,
    }
}
