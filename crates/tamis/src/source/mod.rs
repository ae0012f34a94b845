//! What a query reads: tables, and files that are no table's.

pub(crate) mod files;
mod relation;
mod table_files;

pub(crate) use relation::{BaseRelation, FILE_ID, ROW_NUMBER, RelationFiles, SurvivingRows};
pub(crate) use table_files::TableFiles;
