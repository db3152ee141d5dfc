//! Feature expressions, against a model that builds each with its value.

use berth_state::features::{alternatives, holds};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::seeded;

/// An expression, and whether it holds on a node with the features `a` and `b`.
fn expression() -> impl Strategy<Value = (String, bool)> {
    let name = "[a-d]".prop_map(|name| (name.clone(), name.as_str() < "c"));
    name.prop_recursive(4, 16, 3, |inner| {
        (inner.clone(), vec(("[&,|]", inner), 1..3)).prop_map(|((mut text, mut value), rest)| {
            for (operator, (more, other)) in rest {
                text = format!("{text}{operator}{more}");
                value = if operator == "|" { value || other } else { value && other };
            }
            (format!("({text})"), value)
        })
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_alternative_has_its_own_value((common, has_common) in expression(), choices in vec(expression(), 1..4)) {
        let (texts, values): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
        let all = alternatives(&format!("{common}&[{}]", texts.join("|"))).unwrap();
        let found: Vec<_> = all.iter().map(|one| holds(one, &mut |name| name < "c").unwrap()).collect();
        prop_assert_eq!(found, values.into_iter().map(|value| has_common && value).collect::<Vec<_>>());
    }
}
