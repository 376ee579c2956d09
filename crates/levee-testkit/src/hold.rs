//! Barriers that stop chosen commands, replies, messages or calls until a test lets them go.

use std::fmt;
use std::sync::Mutex;

use tokio::sync::watch;

use crate::{lock, within};

/// Stops whatever it was set for, until it is released or dropped.
#[derive(Debug)]
#[must_use = "dropping a hold releases it"]
pub struct Hold<T> {
    caught: watch::Receiver<Vec<T>>,
}

impl<T: Clone> Hold<T> {
    /// Waits until something is held, and returns it.
    pub async fn reached(&self) -> T {
        self.reached_by(1).await;
        self.caught.borrow()[0].clone()
    }

    /// Waits until `count` have been held.
    pub async fn reached_by(&self, count: usize) {
        let mut caught = self.caught.clone();
        let enough = caught.wait_for(|caught| caught.len() >= count);
        within(&format!("a hold is reached by {count}"), enough)
            .await
            .expect("the hold's proxy or origin is gone");
    }

    /// How many have been held so far.
    pub fn count(&self) -> usize {
        self.caught.borrow().len()
    }

    /// Lets everything held go on, and holds nothing more.
    pub fn release(self) {}
}

pub(crate) type Predicate<T> = Box<dyn FnMut(&T) -> bool + Send>;

struct Trap<T> {
    matches: Predicate<T>,
    capacity: usize,
    caught: watch::Sender<Vec<T>>,
}

/// A place on the way where holds can be set.
pub(crate) struct Checkpoint<T>(Mutex<Vec<Trap<T>>>);

impl<T: Clone> Checkpoint<T> {
    /// Holds the next `capacity` items that match.
    pub(crate) fn hold(
        &self,
        capacity: usize,
        matches: impl FnMut(&T) -> bool + Send + 'static,
    ) -> Hold<T> {
        let (sender, caught) = watch::channel(Vec::new());
        lock(&self.0).push(Trap { matches: Box::new(matches), capacity, caught: sender });
        Hold { caught }
    }

    /// Returns at once, unless a hold catches `item`. The oldest hold with room has first pick.
    pub(crate) async fn pass(&self, item: &T) {
        if let Some(hold) = self.catch(item) {
            hold.closed().await;
        }
    }

    fn catch(&self, item: &T) -> Option<watch::Sender<Vec<T>>> {
        let mut traps = lock(&self.0);
        traps.retain(|trap| !trap.caught.is_closed());
        let trap = traps.iter_mut().find_map(|trap| {
            let has_room = trap.caught.borrow().len() < trap.capacity;
            (has_room && (trap.matches)(item)).then_some(trap)
        })?;
        trap.caught.send_modify(|caught| caught.push(item.clone()));
        Some(trap.caught.clone())
    }
}

impl<T> Default for Checkpoint<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> fmt::Debug for Checkpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").finish_non_exhaustive()
    }
}
