//! Reads the part of `store.url` after `sqlite:`.

use std::path::{self, PathBuf};

use anyhow::bail;

/// It is a plain path. A query, an escape or a quote would become a part of the file's name, and a new
/// file grants every key again. So such a name is refused.
pub fn path(location: &str) -> anyhow::Result<PathBuf> {
    let location = location.strip_prefix("//").unwrap_or(location);
    let path = match path::absolute(location) {
        Ok(path) if !location.contains(":memory:") => path,
        _ => bail!("store.url needs a file, as in sqlite:idemtoken.db"),
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let slip = if name.contains(['?', '#', ';']) {
        "a query or a comment"
    } else if name.contains(['%', '"', '\'', '$', '\\']) {
        "an escape, a quote or a variable"
    } else if location.starts_with(char::is_whitespace)
        || location.starts_with("file:")
        || location.starts_with("sqlite:")
    {
        "something before the path"
    } else {
        return Ok(path);
    };
    bail!(
        "store.url has {slip}, which would be a part of the file's name; write sqlite:PATH alone, \
         and rename the file if it has such a name"
    )
}
