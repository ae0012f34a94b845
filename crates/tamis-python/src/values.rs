//! Python's values as parameters, and columns as Python's values.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyList, PyString};
use tamis::Parameter;
use tamis::arrow::array::{Array, ArrayRef, AsArray};
use tamis::arrow::compute::cast;
use tamis::arrow::datatypes::{DataType, Field, Float64Type, Int64Type};

use crate::errors::{exception, raised};

/// A result column's name, its kind and, for a decimal, its precision and scale.
pub type Column = (String, &'static str, Option<u8>, Option<i8>);

pub fn describe(field: &Field) -> Column {
    let kind = match field.data_type() {
        DataType::Decimal128(digits, scale) => {
            return (field.name().clone(), "decimal", Some(*digits), Some(*scale));
        }
        DataType::Boolean => "boolean",
        DataType::Binary => "binary",
        DataType::Date32 => "date",
        DataType::Timestamp(..) => "timestamp",
        DataType::List(_) => "array",
        DataType::Map(..) => "map",
        DataType::Struct(_) => "struct",
        data_type if data_type.is_integer() => "integer",
        data_type if data_type.is_floating() => "float",
        _ => "string",
    };
    (field.name().clone(), kind, None, None)
}

pub fn parameter(value: &Bound<PyAny>) -> PyResult<Parameter> {
    let py = value.py();
    let is_a = |module, class| value.is_instance(&py.import(module)?.getattr(class)?);
    Ok(if value.is_none() {
        Parameter::Null
    } else if value.is_instance_of::<PyBool>() {
        Parameter::Boolean(value.extract()?)
    } else if value.is_instance_of::<PyString>() {
        Parameter::String(value.extract()?)
    } else if value.is_instance_of::<PyFloat>() {
        Parameter::Double(value.extract()?)
    } else if value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>() {
        Parameter::Binary(value.extract()?)
    } else if let Ok(small) = value.extract() {
        Parameter::Int(small)
    } else if let Ok(large) = value.extract() {
        Parameter::BigInt(large)
    } else if is_a("builtins", "int")? || is_a("decimal", "Decimal")? {
        Parameter::Decimal(value.to_string())
    } else if is_a("datetime", "datetime")? {
        Parameter::Timestamp(value.call_method1("isoformat", (" ",))?.extract()?)
    } else if is_a("datetime", "date")? {
        Parameter::Date(value.to_string())
    } else {
        let class_name = value.get_type().name()?;
        let message =
            format!("a {class_name} cannot be bound; for many values, register them as a table");
        return Err(exception("ProgrammingError", message));
    })
}

pub fn column<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let nulls = array.logical_nulls();
    let each = |value: &dyn Fn(usize) -> PyResult<Bound<'py, PyAny>>| {
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        (0..array.len())
            .map(|row| if is_null(row) { Ok(py.None().into_bound(py)) } else { value(row) })
            .collect()
    };
    let as_a = |data_type| {
        cast(array, &data_type).map_err(|cause| exception("InternalError", cause.to_string()))
    };
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match array.data_type() {
        DataType::Boolean => each(&|row| array.as_boolean().value(row).into_bound_py_any(py)),
        DataType::Binary => {
            each(&|row| PyBytes::new(py, array.as_binary::<i32>().value(row)).into_bound_py_any(py))
        }
        data_type if data_type.is_integer() => {
            let all = as_a(DataType::Int64)?;
            each(&|row| all.as_primitive::<Int64Type>().value(row).into_bound_py_any(py))
        }
        data_type if data_type.is_floating() => {
            let all = as_a(DataType::Float64)?;
            each(&|row| all.as_primitive::<Float64Type>().value(row).into_bound_py_any(py))
        }
        data_type @ (DataType::Date32 | DataType::Timestamp(..)) => {
            let module = py.import("datetime")?;
            let all = as_a(DataType::Int64)?;
            let is_date = *data_type == DataType::Date32;
            let epoch =
                module.call_method1(if is_date { "date" } else { "datetime" }, (1970, 1, 1))?;
            let step =
                module.call_method1("timedelta", (i32::from(is_date), 0, i32::from(!is_date)))?;
            each(&|row| epoch.add(step.mul(all.as_primitive::<Int64Type>().value(row))?))
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let items = column(py, lists.values())?;
            each(&|row| PyList::new(py, &items[span(lists.offsets(), row)])?.into_bound_py_any(py))
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let keys = column(py, maps.keys())?;
            let values = column(py, maps.values())?;
            each(&|row| {
                let map = PyDict::new(py);
                span(maps.offsets(), row)
                    .try_for_each(|position| map.set_item(&keys[position], &values[position]))?;
                map.into_bound_py_any(py)
            })
        }
        DataType::Struct(fields) => {
            let members = array.as_struct().columns().iter().map(|member| column(py, member));
            let members = members.collect::<PyResult<Vec<_>>>()?;
            each(&|row| {
                let map = PyDict::new(py);
                fields
                    .iter()
                    .zip(&members)
                    .try_for_each(|(field, values)| map.set_item(field.name(), &values[row]))?;
                map.into_bound_py_any(py)
            })
        }
        data_type => {
            let texts = tamis::to_text(array).map_err(raised)?;
            let decimal = data_type
                .is_decimal()
                .then(|| py.import("decimal")?.getattr("Decimal"))
                .transpose()?;
            each(&|row| match &decimal {
                Some(decimal) => decimal.call1((texts.value(row),)),
                None => texts.value(row).into_bound_py_any(py),
            })
        }
    }
}
