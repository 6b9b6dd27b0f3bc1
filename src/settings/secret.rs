//! A secret that is given either as text or as a file.

use std::{fs, io, path::Path};

use anyhow::bail;

/// The file's text, without what an editor adds around it.
pub fn read_secret(file: impl AsRef<Path>) -> io::Result<String> {
    Ok(fs::read_to_string(file)?
        .trim_start_matches('\u{feff}')
        .trim()
        .into())
}

/// The password from the file, if `setting` names one, else `given`.
pub fn password(given: &str, file: &str, setting: &str) -> anyhow::Result<String> {
    if file.is_empty() {
        return Ok(given.into());
    }
    if !given.is_empty() {
        bail!("{setting} is set, and so is the password itself; keep one of them");
    }
    // The path is not quoted: it is where a password gets pasted by mistake.
    match read_secret(file) {
        Ok(password) if password.is_empty() => bail!("{setting} names an empty file"),
        Ok(password) => Ok(password),
        Err(why) => bail!("{setting} cannot be read: {why}"),
    }
}
