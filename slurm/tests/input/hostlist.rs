use berth_slurm::hostlist::{compress, expand, sort};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{assert_says, seeded};

#[test]
fn lists_expand_as_in_slurm() {
    for (list, names) in [
        ("n[08-11],g2", "n08 n09 n10 n11 g2"),
        ("node[9-10,15]", "node9 node10 node15"),
        ("r[1-2]n[01-02]", "r1n01 r1n02 r2n01 r2n02"),
        ("a,,b c", "a b c"),
        ("n[001-3]", "n001 n002 n003"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
    ] {
        assert_eq!(expand(list).unwrap().join(" "), names);
    }
}

#[test]
fn names_fold_as_in_slurm() {
    for (names, in_order, sorted) in [
        ("n09,n10,n011", "n[09-10,011]", "n[09-10,011]"),
        ("n1,x,n2", "n1,x,n2", "n[1-2],x"),
        ("n1,n01,n02,n2,n", "n[1,01-02,2],n", "n,n[1-2,01-02]"),
        ("n099,n100,n99", "n[099-100,99]", "n[99,099-100]"),
        ("b1,a2,a10,a1,a", "b1,a[2,10,1],a", "a,a[1-2,10],b1"),
        ("1,2,3", "[1-3]", "[1-3]"),
    ] {
        let mut names: Vec<_> = names.split(',').collect();
        assert_eq!(compress(&names), in_order);
        sort(&mut names);
        assert_eq!(compress(&names), sorted);
    }
}

#[test]
fn malformed_and_huge_lists_are_refused() {
    for list in ["n[3-1]", "n[1-", "n[]", "n1]", "n[a]", "n[[1]]"] {
        assert_says(expand(list).unwrap_err(), &[list, "is not a host list"]);
    }
    let long_names = format!("{}[1-999999]", "n".repeat(1000));
    for list in ["n[1-999999999]", "n[0-18446744073709551615]", "a[1-9999]b[1-9999]", &long_names] {
        assert_says(expand(list).unwrap_err(), &["more than"]);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn folding_loses_nothing(names in vec("(n|r1n|g-|)(0{0,2}(8|9|10|11|99|100)|x|99999999999999999999999)", 0..12)) {
        prop_assert_eq!(expand(&compress(&names)).unwrap(), names);
    }

    #[test]
    fn whatever_expands_folds_back(list in "[né0-9\\[\\], -]{0,9}") {
        if let Ok(names) = expand(&list) {
            prop_assert_eq!(expand(&compress(&names)).unwrap(), names);
        }
    }
}
