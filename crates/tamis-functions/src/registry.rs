//! The functions that SQL can call, by name.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults as Defaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion_spark::function as spark;

pub struct Functions {
    pub scalar: HashMap<String, Arc<ScalarUDF>>,
    pub aggregate: HashMap<String, Arc<AggregateUDF>>,
    pub window: HashMap<String, Arc<WindowUDF>>,
}

/// DataFusion has these names for something other than what Hive means by them. An error is
/// better than that answer.
const OTHER_MEANING: [&str; 14] = [
    "date_format",
    "decode",
    "encode",
    "from_unixtime",
    "greatest",
    "least",
    "log",
    "regexp_replace",
    "stddev",
    "to_char",
    "to_date",
    "translate",
    "trunc",
    "var",
];

pub fn functions() -> &'static Functions {
    static FUNCTIONS: LazyLock<Functions> = LazyLock::new(|| {
        // These come last, to replace DataFusion's.
        let as_in_hive = [
            spark::array::array(),
            spark::collection::size(),
            spark::conditional::r#if(),
            spark::map::map_from_arrays(),
            spark::math::hex(),
            spark::math::unhex(),
            spark::string::concat(),
            spark::string::substring(),
            Arc::new(
                ScalarUDF::clone(&datafusion::functions::math::random()).with_aliases(["rand"]),
            ),
        ];
        let scalar = datafusion::functions::all_default_functions().into_iter().chain(as_in_hive);
        Functions {
            scalar: by_name(scalar, |f| (f.name(), f.aliases())),
            aggregate: by_name(Defaults::default_aggregate_functions(), |f| {
                (f.name(), f.aliases())
            }),
            window: by_name(Defaults::default_window_functions(), |f| (f.name(), f.aliases())),
        }
    });
    &FUNCTIONS
}

fn by_name<F>(
    functions: impl IntoIterator<Item = Arc<F>>,
    names: impl Fn(&F) -> (&str, &[String]),
) -> HashMap<String, Arc<F>> {
    let mut named = HashMap::new();
    for function in functions {
        let (name, aliases) = names(&function);
        for name in aliases.iter().map(String::as_str).chain([name]) {
            named.insert(name.to_string(), Arc::clone(&function));
        }
    }
    named.retain(|name, _| !OTHER_MEANING.contains(&name.as_str()));
    named
}
