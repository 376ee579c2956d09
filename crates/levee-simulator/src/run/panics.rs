//! Noticing every panic of a run, even one that the engine catches to keep a task alive.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static FIRST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Runs `work`, and gives the message of the first panic on this thread meanwhile.
pub(super) fn first_during(work: impl FnOnce()) -> Option<String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            FIRST_PANIC.with_borrow_mut(|first| _ = first.get_or_insert_with(|| info.to_string()));
            report(info);
        }));
    });
    FIRST_PANIC.set(None);
    let _ = panic::catch_unwind(AssertUnwindSafe(work));
    FIRST_PANIC.take()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_noticed_even_if_it_is_caught() {
        let caught = first_during(|| drop(panic::catch_unwind(|| panic!("hidden"))));
        assert!(caught.unwrap().contains("hidden"));
        assert_eq!(first_during(|| ()), None);
    }
}
