//! Scripts, cut into statements.

/// One statement of a script. It has not been parsed, so it may yet turn out to be wrong.
#[derive(Clone, Debug)]
pub struct Statement(tamis_sql::Source);

impl Statement {
    /// Its text, without the comments before it or the semicolon after it.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The line of the script on which it starts, counting from 1.
    pub fn line(&self) -> u64 {
        self.0.line
    }

    pub(super) fn source(&self) -> &tamis_sql::Source {
        &self.0
    }
}

/// Cuts a script at the semicolons that are outside strings and comments.
pub fn split(script: &str) -> Vec<Statement> {
    tamis_sql::split(script).into_iter().map(Statement).collect()
}

/// Whether the last statement of a script has its semicolon, so that a shell may run it.
pub fn is_complete(script: &str) -> bool {
    tamis_sql::ends_with_semicolon(script)
}
