//! `AS OF`: which version it means.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tamis_catalog::Version;
use tamis_model::convert::ParsedTime;
use tamis_model::text::to_text;
use tamis_sql::AsOf;

use super::Binder;
use crate::error::{EngineError, Result};
use crate::logical::exprs;
use crate::settings::PastPoint;

impl Binder<'_> {
    pub fn version(&self, as_of: &AsOf) -> Result<Version> {
        let (AsOf::Version(written) | AsOf::Time(written)) = as_of;
        let value: ScalarValue = exprs::constant(&self.constant(written)?.expr)?;
        let texts = to_text(&value.to_array()?)?;
        let text = texts.iter().flatten().next();
        let (point, wanted) = match as_of {
            AsOf::Version(_) => (
                text.and_then(|text| text.parse().ok()).map(PastPoint::Version),
                "a version is a whole number",
            ),
            AsOf::Time(_) => {
                let is_number = DataType::is_numeric(&value.data_type());
                let time = text.filter(|_| !is_number).and_then(ParsedTime::parse);
                (
                    time.map(PastPoint::Time),
                    "TIMESTAMP AS OF takes a time, such as '2024-08-18 09:00:00'",
                )
            }
        };
        let point = point.ok_or_else(|| {
            EngineError::invalid(format!("{wanted}, and not {}", text.unwrap_or("NULL")))
        })?;
        Ok(self.context.names.version_of(point, self.context.clock.zone)?)
    }
}
