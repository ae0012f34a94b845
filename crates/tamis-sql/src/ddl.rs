//! Writes a table's definition as the statement that would make it.

use tamis_model::{BUCKETING_VERSION, Column, Delimited, Table};

use crate::format::{FOOTER_LINES, HEADER_LINES, TAKES_REST};

fn name(text: &str) -> String {
    format!("`{}`", text.replace('`', "``"))
}

/// `$` is escaped too, or `${x}` would be taken for a variable.
fn string(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        '\n' => "\\n".into(),
        '\t' => "\\t".into(),
        _ if c.is_ascii_control() || c == '$' => format!("\\{:03o}", u32::from(c)),
        _ => c.into(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// A digit would be read as the number of a byte, so it is given as one.
fn separator(byte: u8) -> String {
    match byte.is_ascii() && !byte.is_ascii_digit() {
        true => string(&char::from(byte).to_string()),
        false => format!("'{}'", byte as i8),
    }
}

/// `head (item, item)`, with an item on each line.
fn list(head: &str, items: impl Iterator<Item = String>) -> String {
    format!("{head} (\n  {})", items.collect::<Vec<_>>().join(",\n  "))
}

fn column(column: &Column) -> String {
    let comment = column.comment.as_ref().map(|text| format!(" COMMENT {}", string(text)));
    let own = column.column_type.to_string();
    format!("{} {own}{}", name(&column.name), comment.unwrap_or_default())
}

fn row_format(spelling: &Delimited) -> Vec<String> {
    let usual = Delimited::default();
    let mut lines = vec![
        "ROW FORMAT DELIMITED".into(),
        format!("  FIELDS TERMINATED BY {}", separator(spelling.separators[0])),
    ];
    lines.extend(spelling.escape.map(|byte| format!("  ESCAPED BY {}", separator(byte))));
    for (level, what) in [(1, "COLLECTION ITEMS"), (2, "MAP KEYS")] {
        if spelling.separators[level] != usual.separators[level] {
            lines.push(format!("  {what} TERMINATED BY {}", separator(spelling.separators[level])));
        }
    }
    if spelling.null_text != usual.null_text {
        lines.push(format!("  NULL DEFINED AS {}", string(&spelling.null_text)));
    }
    lines
}

/// Hive reads it too, unless it has a type or a hash that Hive lacks.
pub fn create_statement(table: &Table) -> String {
    let kind = if table.is_external() { "EXTERNAL TABLE" } else { "TABLE" };
    let head = format!("CREATE {kind} {}", name(&table.name));
    let mut lines = vec![list(&head, table.columns.iter().map(column))];
    lines.extend(table.comment.iter().map(|text| format!("COMMENT {}", string(text))));
    if !table.partition_columns.is_empty() {
        lines.push(list("PARTITIONED BY", table.partition_columns.iter().map(column)));
    }
    let mut properties = table.properties.clone();
    if let Some(spec) = &table.layout.buckets {
        let named = |at: usize| name(&table.columns[at].name);
        let key: Vec<_> = spec.columns.iter().map(|&at| named(at)).collect();
        lines.push(format!("CLUSTERED BY ({})", key.join(", ")));
        let order = table.layout.sorted_by.iter().map(|key| {
            format!("{} {}", named(key.column), if key.descending { "DESC" } else { "ASC" })
        });
        let order = order.collect::<Vec<_>>().join(", ");
        lines.extend((!order.is_empty()).then(|| format!("SORTED BY ({order})")));
        lines.push(format!("INTO {} BUCKETS", spec.count));
        properties.insert(BUCKETING_VERSION.into(), spec.hash.to_string());
    }
    if let Some(spelling) = table.format.delimited() {
        lines.extend(row_format(spelling));
        let counts = [(HEADER_LINES, spelling.header_lines), (FOOTER_LINES, spelling.footer_lines)];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0);
        properties.extend(counts.map(|(key, count)| (key.into(), count.to_string())));
        properties
            .extend(spelling.last_column_takes_rest.then(|| (TAKES_REST.into(), "true".into())));
    }
    lines.push(format!("STORED AS {}", table.format.name()));
    lines.extend(table.location.iter().map(|path| format!("LOCATION {}", string(path))));
    if !properties.is_empty() {
        let pairs = properties.iter().map(|(key, value)| [string(key), string(value)].join("="));
        lines.push(list("TBLPROPERTIES", pairs));
    }
    lines.join("\n")
}
