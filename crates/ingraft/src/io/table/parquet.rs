//! Parquet files and partitioned directories as rows of text, so that the rules for CSV apply.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use csv::StringRecord;
use parquet::basic::LogicalType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use parquet::schema::types::Type;
use serde::Deserialize;

use super::rows::{ColumnType, Rows};
use crate::graph::limits;
use crate::io::archive::read_bytes;
use crate::io::array::MAX_EXACT_INTEGER;
use crate::io::inventory::ReadContext;
use crate::io::panic_guard::run_guarded;
use crate::io::{Parsed, get_extension, get_file_name, require};

/// The metadata that pandas stores in a file's footer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PandasMetadata {
    index_columns: Vec<PandasIndex>,
    columns: Vec<PandasColumn>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum PandasIndex {
    Stored(String),
    /// A `RangeIndex`, which has no column in the file.
    Range {
        name: Option<String>,
        start: i64,
        step: i64,
    },
}

#[derive(Deserialize)]
struct PandasColumn {
    field_name: Option<String>,
    numpy_type: String,
}

/// A float as text. One too large to be an exact integer gets an exponent, which marks it as
/// rounded if it is used as an id.
pub(super) fn format_float(value: f64) -> String {
    match value.abs() < MAX_EXACT_INTEGER {
        true => value.to_string(),
        false => format!("{value:e}").replace('e', "e+"),
    }
}

#[expect(clippy::wildcard_enum_match_arm, reason = "any other field has a usable Display")]
fn format_field(field: &Field) -> String {
    match field {
        Field::Null => String::new(),
        Field::Str(text) => text.clone(),
        Field::Float16(value) => value.to_string(),
        Field::Float(value) if value.abs() < (1 << f32::MANTISSA_DIGITS) as f32 => {
            value.to_string()
        }
        Field::Float(value) => format!("{value:E}").replace('E', "E+"),
        Field::Double(value) => format_float(*value),
        Field::Bytes(bytes) => String::from_utf8_lossy(bytes.data()).into_owned(),
        Field::ListInternal(list) => {
            let format_item =
                |item| if item == &Field::Null { "NaN".to_owned() } else { format_field(item) };
            format!("[{}]", Vec::from_iter(list.elements().iter().map(format_item)).join(","))
        }
        other => other.to_string(),
    }
}

fn describe_column(field: &Type, pandas: &PandasMetadata) -> (String, ColumnType) {
    let name = field.name();
    // A duration is a plain integer in the Parquet schema.
    let is_duration = |column: &PandasColumn| {
        column.field_name.as_deref() == Some(name)
            && ["timedelta", "duration", "period"]
                .iter()
                .any(|kind| column.numpy_type.starts_with(kind))
    };
    let is_temporal = matches!(
        field.get_basic_info().logical_type_ref(),
        Some(LogicalType::Timestamp { .. } | LogicalType::Time { .. } | LogicalType::Date)
    ) || pandas.columns.iter().any(is_duration);
    (name.to_owned(), if is_temporal { ColumnType::Temporal } else { ColumnType::Inferred })
}

type Columns = Vec<(String, ColumnType)>;

/// One file's columns and rows, with pandas' index first.
fn read_file(path: &Path) -> Parsed<(Columns, impl Iterator<Item = Parsed<StringRecord>> + use<>)> {
    let bytes = Bytes::from(read_bytes(path)?);
    let reader = run_guarded("Parquet", || SerializedFileReader::new(bytes))?;
    let (metadata, groups) = (reader.metadata().file_metadata(), reader.metadata().row_groups());
    limits::check_counts(0, usize::try_from(metadata.num_rows())?, 0)?;
    let byte_count = groups.iter().map(|group| group.total_byte_size() as f64).sum::<f64>();
    require!(byte_count <= limits::ARRAY_BYTES as f64, "decompresses beyond the limit of 8 GiB");
    let entry =
        metadata.key_value_metadata().into_iter().flatten().find(|entry| entry.key == "pandas");
    let pandas: PandasMetadata = entry
        .and_then(|entry| serde_json::from_str(entry.value.as_ref()?).ok())
        .unwrap_or_default();

    let fields = metadata.schema().get_fields();
    let is_index = |name: &str| {
        pandas
            .index_columns
            .iter()
            .any(|index| matches!(index, PandasIndex::Stored(stored) if stored == name))
    };
    let mut order = Vec::from_iter(0..fields.len());
    order.sort_by_key(|&column| !is_index(fields[column].name()));
    let mut columns =
        Vec::from_iter(order.iter().map(|&column| describe_column(&fields[column], &pandas)));
    let mut range = None;
    if let [PandasIndex::Range { name, start, step }] = &pandas.index_columns[..] {
        columns.insert(0, (name.clone().unwrap_or_default(), ColumnType::Inferred));
        range = Some((*start, *step));
    }
    // The names that pandas and Dask give to an unnamed index.
    let is_unnamed =
        |name: &str| name.starts_with("__index_level_") || name == "__null_dask_index__";
    columns.iter_mut().filter(|column| is_unnamed(&column.0)).for_each(|column| column.0.clear());

    let mut rows = RowIter::from_file_into(Box::new(reader));
    let mut read_record = move || -> parquet::errors::Result<_> {
        let Some(row) = rows.next().transpose()? else { return Ok(None) };
        let fields = row.into_columns();
        let index =
            range.as_mut().map(|(next, step)| std::mem::replace(next, next.wrapping_add(*step)));
        let cells = order.iter().map(|&column| format_field(&fields[column].1));
        Ok(Some(index.map(|index| index.to_string()).into_iter().chain(cells).collect()))
    };
    Ok((columns, std::iter::from_fn(move || run_guarded("Parquet", &mut read_record).transpose())))
}

/// The partitions that Dask or Spark wrote to `directory`, in order. It is empty for any other
/// directory.
pub(in crate::io) fn list_partitions(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths =
        Vec::from_iter(entries.filter(|path| !get_file_name(path).starts_with(['.', '_'])));
    let is_partition = |path: &PathBuf| {
        path.is_file()
            && get_extension(path) == "parquet"
            && (get_file_name(path).starts_with("part") || get_extension(directory) == "parquet")
    };
    if !paths.iter().all(is_partition) {
        return Vec::new();
    }
    // Ordering by length first puts part.10 after part.9.
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

pub(super) fn read_rows(path: &Path, context: &mut ReadContext) -> Parsed<Rows> {
    let paths = if path.is_dir() { list_partitions(path) } else { vec![path.to_owned()] };
    let mut paths = paths.into_iter();
    let first_path =
        paths.next().ok_or("is a directory with other content than Parquet partitions")?;
    let (columns, mut records) = read_file(&first_path)?;
    let expected_columns = columns.clone();
    let mut read_record = move || loop {
        if let Some(record) = records.next() {
            return record.map(Some);
        }
        let Some(path) = paths.next() else { return Ok(None) };
        let (name, partition_columns);
        name = get_file_name(&path);
        (partition_columns, records) =
            read_file(&path).map_err(|error| format!("{name} {error}"))?;
        require!(
            partition_columns == expected_columns,
            "{name} has other columns than the first partition"
        );
    };
    let records = std::iter::from_fn(move || read_record().transpose());
    Rows::from_typed(&get_file_name(path), Some(columns), records, context)
}
