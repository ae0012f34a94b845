//! Values as JSON, spelled as the other formats spell them.

use tamis::arrow::array::{Array, AsArray};
use tamis::arrow::datatypes::DataType;

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Numbers keep all their digits. JSON has no NaN or infinity, so those are strings.
pub fn values(column: &dyn Array) -> tamis::Result<Vec<String>> {
    let grouped = |items: Vec<String>, offsets: &[i32], [open, close]: [char; 2]| {
        let group = |ends: &[i32]| {
            format!("{open}{}{close}", items[ends[0] as usize..ends[1] as usize].join(","))
        };
        offsets.windows(2).map(group).collect()
    };
    let mut all: Vec<String> = if let Some(lists) = column.as_list_opt() {
        grouped(values(lists.values())?, lists.offsets(), ['[', ']'])
    } else if let Some(maps) = column.as_map_opt() {
        let keys = tamis::to_text(maps.keys())?;
        let entries = keys.iter().zip(values(maps.values())?);
        let entries =
            entries.map(|(key, value)| format!("{}:{value}", quoted(key.unwrap_or_default())));
        grouped(entries.collect(), maps.offsets(), ['{', '}'])
    } else if let Some(structs) = column.as_struct_opt() {
        let mut objects = vec![String::from("{"); column.len()];
        for (at, (field, member)) in structs.fields().iter().zip(structs.columns()).enumerate() {
            let name = format!("{}{}:", if at == 0 { "" } else { "," }, quoted(field.name()));
            for (object, value) in objects.iter_mut().zip(values(member)?) {
                object.extend([name.as_str(), &value]);
            }
        }
        objects.into_iter().map(|object| object + "}").collect()
    } else {
        let own = column.data_type();
        let scalar = |text: Option<&str>| match text {
            None => "null".into(),
            Some(text) if own.is_numeric() && text.ends_with(|c: char| c.is_ascii_digit()) => {
                text.into()
            }
            Some(text) if *own == DataType::Boolean => text.into(),
            Some(text) => quoted(text),
        };
        tamis::to_text(column)?.iter().map(scalar).collect()
    };
    (0..column.len()).filter(|&row| column.is_null(row)).for_each(|row| all[row] = "null".into());
    Ok(all)
}
