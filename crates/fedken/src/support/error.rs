//! The library's one error type.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, panic};

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A fault in the data, the settings or a path that the user gave.
    Input,
    /// A failure of the machine, such as a full disk.
    System,
    /// The user asked the work to stop.
    Interrupted,
}

/// A failure, with a message that names its cause and what to do.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Cause,
}

/// The input errors that some caller recognizes and recovers from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cause {
    Divergence,
    NoLabels,
    Ceiling,
    TooFewPeople,
    Other,
}

impl Error {
    /// An error in what the user gave.
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// A failure of the machine.
    pub fn system(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::System, message)
    }

    /// The error's category.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: Cause::Other }
    }

    pub(crate) fn diverged(how: impl Display) -> Self {
        let advice = "lower `training.learning_rate`, or any other rate or weight that you raised";
        Self { cause: Cause::Divergence, ..Self::input(format!("training diverged, {how}; {advice}")) }
    }

    pub(crate) fn is_divergence(&self) -> bool {
        self.cause == Cause::Divergence
    }

    /// Marks an error as due only to missing labels: the data could be read as unlabelled.
    pub(crate) fn without_labels(self) -> Self {
        Self { cause: Cause::NoLabels, ..self }
    }

    pub(crate) fn lacks_labels(&self) -> bool {
        self.cause == Cause::NoLabels
    }

    /// Marks an error as a site's refusal to exceed its differential privacy budget.
    pub(crate) fn past_ceiling(self) -> Self {
        Self { cause: Cause::Ceiling, ..self }
    }

    pub(crate) fn is_past_ceiling(&self) -> bool {
        self.cause == Cause::Ceiling
    }

    /// A refusal under the minimum count, after which the same run may be tried with more data.
    pub(crate) fn too_few_people(message: String) -> Self {
        Self { cause: Cause::TooFewPeople, ..Self::input(message) }
    }

    pub(crate) fn has_too_few_people(&self) -> bool {
        self.cause == Cause::TooFewPeople
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// A fault in the content of a file.
    pub(crate) fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::input(format!("{}: {problem}", path.display()))
    }

    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        use io::ErrorKind::*;
        let kind = match error.kind() {
            NotFound | PermissionDenied | AlreadyExists | NotADirectory | IsADirectory | InvalidInput | InvalidData
            | InvalidFilename | UnexpectedEof | ReadOnlyFilesystem => ErrorKind::Input,
            _ => ErrorKind::System,
        };
        Self::new(kind, format!("cannot {action} {}: {error}", path.display()))
    }

    /// Appends a sentence to the message.
    pub(crate) fn followed_by(mut self, sentence: &str) -> Self {
        if self.kind != ErrorKind::Interrupted {
            self.message = format!("{}. {sentence}", self.message);
        }
        self
    }

    /// Prefixes the message with the place where the error arose.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        if self.kind != ErrorKind::Interrupted {
            self.message = format!("{place}: {}", self.message);
        }
        self
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&super::text::printable(&self.message))
    }
}

impl std::error::Error for Error {}

/// The number of running [`contained_on_any_thread`] calls. While there are any, no panic is printed.
static EXPECTED_ANYWHERE: AtomicUsize = AtomicUsize::new(0);

/// As [`contained`], for a library that panics on threads of its own.
pub(crate) fn contained_on_any_thread<T>(start: impl FnOnce() -> T) -> Option<T> {
    EXPECTED_ANYWHERE.fetch_add(1, SeqCst);
    let outcome = contained(start);
    EXPECTED_ANYWHERE.fetch_sub(1, SeqCst);
    outcome
}

/// Runs another library's parser, and returns `None` if damaged input makes it panic.
pub(crate) fn contained<T>(parse: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |about| {
            if !EXPECTED.get() && EXPECTED_ANYWHERE.load(SeqCst) == 0 {
                usual(about);
            }
        }));
    });
    let before = EXPECTED.replace(true);
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(parse));
    EXPECTED.set(before);
    outcome.ok()
}

/// Returns early with an [`Error::input`].
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::input(format!($($message)*)))
    };
}
