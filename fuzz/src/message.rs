//! The validator gives the verdict and the summary of a plain recursive one, whatever lies behind the message.

use fastrand::Rng;

use crate::Target;
use crate::samples::generate;
use crate::validator::Judge;

pub const TARGET: Target =
    Target { name: "message", check: |input| Judge::new().verdict(input).is_ok(), seeds };

fn seeds() -> Vec<Vec<u8>> {
    (0..200).map(|seed| generate::message(&mut Rng::with_seed(seed)).bytes()).collect()
}
