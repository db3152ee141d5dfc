//! Sorting. One pass over the rows turns every key into a number, so that no comparison touches a job.

use std::borrow::Cow;
use std::collections::HashMap;

use berth_slurm::fields::{Getter, Table, Value};
use berth_state::warmed;

/// Texts sort after all numbers, from here up.
const FIRST_TEXT: u64 = u64::MAX << 32;

pub struct Key<T: Table> {
    pub get: Getter<T>,
    pub descending: bool,
}

/// The rows in the order of `keys`. Rows that tie keep their order.
pub fn sort<'a, T: Table>(rows: &'a [T::Row<'a>], keys: &[Key<T>]) -> Vec<&'a T::Row<'a>> {
    let mut columns: Vec<Column<'a>> = keys.iter().map(|_| Column::with_capacity(rows.len())).collect();
    for row in warmed(rows, T::warm) {
        for (column, key) in columns.iter_mut().zip(keys) {
            column.push((key.get)(row));
        }
    }
    // From the last key to the first: a pass is near linear if its key is in order or has few values.
    let mut order: Vec<(u64, usize)> = (0..rows.len()).map(|position| (0, position)).collect();
    for (column, key) in columns.into_iter().zip(keys).rev() {
        let numbers = column.into_numbers();
        for (number, position) in &mut order {
            *number = if key.descending { !numbers[*position] } else { numbers[*position] };
        }
        order.sort_by_key(|&(number, _)| number);
    }
    order.into_iter().map(|(_, position)| &rows[position]).collect()
}

/// One key of every row. A text is held as its place among the distinct texts, in order of appearance.
struct Column<'a> {
    numbers: Vec<u64>,
    texts: Vec<Cow<'a, str>>,
    places: HashMap<Cow<'a, str>, usize>,
}

impl<'a> Column<'a> {
    /// Partitions and states are so few that looking at each beats hashing.
    const FEW: usize = 8;

    fn with_capacity(rows: usize) -> Self {
        Self { numbers: Vec::with_capacity(rows), texts: Vec::new(), places: HashMap::new() }
    }

    fn push(&mut self, value: Value<'a>) {
        let number = match value.into_key() {
            Ok(number) => number.min(FIRST_TEXT - 1),
            Err(text) => FIRST_TEXT + self.place(text) as u64,
        };
        self.numbers.push(number);
    }

    fn place(&mut self, text: Cow<'a, str>) -> usize {
        self.texts.iter().take(Self::FEW).position(|known| *known == text).unwrap_or_else(|| {
            *self.places.entry(text).or_insert_with_key(|text| {
                self.texts.push(text.clone());
                self.texts.len() - 1
            })
        })
    }

    fn into_numbers(mut self) -> Vec<u64> {
        let mut places: Vec<usize> = (0..self.texts.len()).collect();
        places.sort_unstable_by_key(|&place| &self.texts[place]);
        let mut ranks = vec![0; places.len()];
        for (rank, place) in (FIRST_TEXT..).zip(places) {
            ranks[place] = rank;
        }
        for number in self.numbers.iter_mut().filter(|number| **number >= FIRST_TEXT) {
            *number = ranks[(*number - FIRST_TEXT) as usize];
        }
        self.numbers
    }
}
