//! What the loads of one layer have shown, and the advice that follows from it.
//!
//! Two loads of a page differ in a set of inputs. If their responses are equal, ignoring that set
//! would have saved a load: that is a *saving*. If not, ignoring it would have served a wrong response:
//! that is a *conflict*, and at least one of its inputs must stay in the key. Conflicts are never
//! forgotten.

use super::input_set::InputSet;
use super::report::{Advice, Input};
use super::sample::{Fingerprint, IfIgnored, KeyedInput, WriteCall};

/// Advice names an input once it has had a part in this many savings.
const ENOUGH_LOADS: u64 = 10;

const MOST_SETS: usize = 64;
const MOST_ROUTES: usize = 8;

pub(super) struct Evidence {
    id: Fingerprint,
    layer: String,
    write_call: Box<WriteCall>,
    /// An input's number is its place here.
    inputs: Vec<Input>,
    /// Those that loads would no longer see.
    removed_if_ignored: InputSet,
    /// No conflict refutes any of them.
    savings: Vec<Saving>,
    /// None holds another, since the smaller one says more.
    conflicts: Vec<InputSet>,
    logged: InputSet,
    withdrawn: InputSet,
    may_have_news: bool,
}

#[derive(Clone)]
struct Saving {
    inputs: InputSet,
    loads: u64,
    routes: Vec<String>,
}

/// A change to a layer's advice.
pub(super) enum News {
    Given(Advice),
    Withdrawn { layer: String, input: Input },
}

impl Evidence {
    pub fn new(id: Fingerprint, layer: &str, write_call: Box<WriteCall>) -> Self {
        Self {
            id,
            layer: layer.to_owned(),
            write_call,
            inputs: Vec::new(),
            removed_if_ignored: InputSet::NONE,
            savings: Vec::new(),
            conflicts: Vec::new(),
            logged: InputSet::NONE,
            withdrawn: InputSet::NONE,
            may_have_news: false,
        }
    }

    pub fn id(&self) -> Fingerprint {
        self.id
    }

    /// Notes an input, and gives its number. `None` if the layer has had too many others.
    pub fn number(&mut self, input: &KeyedInput<'_>) -> Option<u8> {
        let is_it = |known: &Input| known.kind == input.kind && known.name == input.name;
        let number = match self.inputs.iter().position(is_it) {
            Some(number) => number as u8,
            None if self.inputs.len() == InputSet::CAPACITY => return None,
            None => {
                self.inputs.push(Input { kind: input.kind, name: input.name.to_string() });
                self.inputs.len() as u8 - 1
            }
        };
        let alone = InputSet::of(number);
        match input.if_ignored {
            IfIgnored::Passed => {}
            IfIgnored::Removed => self.removed_if_ignored = self.removed_if_ignored | alone,
            IfIgnored::Never => self.add_conflict(alone),
        }
        Some(number)
    }

    /// Whether ignoring all of `inputs` is known to be wrong.
    pub fn refutes(&self, inputs: InputSet) -> bool {
        self.conflicts.iter().any(|&conflict| inputs.contains(conflict))
    }

    pub fn add_conflict(&mut self, inputs: InputSet) {
        if inputs.is_empty() || self.refutes(inputs) {
            return;
        }
        if inputs.len() > 1 && self.conflicts.len() >= MOST_SETS {
            // There is no room to keep it in doubt which of them matters, so they all do.
            return inputs.numbers().for_each(|number| self.add_conflict(InputSet::of(number)));
        }
        self.conflicts.retain(|conflict| !conflict.contains(inputs));
        self.conflicts.push(inputs);
        self.savings.retain(|saving| !saving.inputs.contains(inputs));
        self.may_have_news = true;
    }

    /// Two responses that are not stored may differ, and so may need what their loads have seen.
    pub fn add_unread_pair(&mut self, inputs: InputSet) {
        self.add_conflict(inputs & self.removed_if_ignored);
    }

    pub fn add_saving(&mut self, inputs: InputSet, route: Option<&str>) {
        let at = self.savings.iter().position(|saving| saving.inputs == inputs);
        let at = at.unwrap_or_else(|| {
            if self.savings.len() == MOST_SETS {
                self.savings.sort_by_key(|saving| std::cmp::Reverse(saving.loads));
                self.savings.pop();
            }
            self.savings.push(Saving { inputs, loads: 0, routes: Vec::new() });
            self.may_have_news = true;
            self.savings.len() - 1
        });
        self.savings[at].loads += 1;
        self.savings[at].add_routes(route);
        self.may_have_news |= !self.logged.contains(inputs);
    }

    pub fn advice(&self) -> Vec<Advice> {
        self.pieces().into_iter().map(|piece| self.advice_on(piece)).collect()
    }

    /// Gives the advice on an input once, and its withdrawal once.
    pub fn take_news(&mut self) -> Vec<News> {
        if !std::mem::take(&mut self.may_have_news) {
            return Vec::new();
        }
        let mut pieces = self.pieces();
        let advised: InputSet = pieces.iter().map(|piece| piece.inputs).collect();
        let withdrawn = self.logged - advised - self.withdrawn;
        pieces.retain(|piece| !self.logged.contains(piece.inputs));
        (self.logged, self.withdrawn) = (self.logged | advised, self.withdrawn | withdrawn);

        let withdrawal = |input| News::Withdrawn { layer: self.layer.clone(), input };
        let given = pieces.into_iter().map(|piece| News::Given(self.advice_on(piece)));
        self.named(withdrawn).map(withdrawal).chain(given).collect()
    }

    /// The savings that are safe and large enough, joined so that no two share an input.
    fn pieces(&self) -> Vec<Saving> {
        // A conflict is explained only by an input that is not itself a candidate. Otherwise any
        // of its inputs could be the one that matters.
        let candidates: InputSet = self.savings.iter().map(|saving| saving.inputs).collect();
        let unexplained = self.conflicts.iter().filter(|&&conflict| candidates.contains(conflict));
        let mut unfit: InputSet = unexplained.copied().collect();

        // Dropping one input's savings can leave another input with too few.
        let mut savings: Vec<_> = self.savings.iter().collect();
        loop {
            savings.retain(|saving| (saving.inputs & unfit).is_empty());
            let loads_with = |input: InputSet| -> u64 {
                savings.iter().filter(|it| it.inputs.contains(input)).map(|it| it.loads).sum()
            };
            let inputs = candidates.numbers().map(InputSet::of);
            unfit = inputs.filter(|&it| (1..ENOUGH_LOADS).contains(&loads_with(it))).collect();
            if unfit.is_empty() {
                break;
            }
        }

        let mut pieces = Vec::<Saving>::new();
        for saving in savings {
            let mut joined = saving.clone();
            for piece in pieces.extract_if(.., |it| !(it.inputs & saving.inputs).is_empty()) {
                joined.inputs = joined.inputs | piece.inputs;
                joined.loads += piece.loads;
                joined.add_routes(piece.routes.iter().map(String::as_str));
            }
            pieces.push(joined);
        }
        pieces
    }

    fn advice_on(&self, Saving { inputs, loads, mut routes }: Saving) -> Advice {
        let mut inputs: Vec<_> = self.named(inputs).collect();
        inputs.sort();
        routes.sort();
        let call = (self.write_call)(&inputs);
        Advice { layer: self.layer.clone(), routes, inputs, call, loads_saved: loads }
    }

    fn named(&self, inputs: InputSet) -> impl Iterator<Item = Input> {
        inputs.numbers().map(|number| self.inputs[usize::from(number)].clone())
    }
}

impl Saving {
    fn add_routes<'a>(&mut self, routes: impl IntoIterator<Item = &'a str>) {
        for route in routes {
            if self.routes.len() < MOST_ROUTES && self.routes.iter().all(|known| known != route) {
                self.routes.push(route.to_owned());
            }
        }
    }
}
