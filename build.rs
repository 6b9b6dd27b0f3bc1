//! Unpacks the two files of Swagger UI that /docs needs. The rest of it would add 10 MB to the binary.

use std::{
    env,
    error::Error,
    fs::File,
    io::{self, Cursor},
    path::Path,
};

use utoipa_swagger_ui_vendored::SWAGGER_UI_VENDORED;
use zip::ZipArchive;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut archive = ZipArchive::new(Cursor::new(SWAGGER_UI_VENDORED))?;
    for name in ["swagger-ui-bundle.js", "swagger-ui.css"] {
        let mut packed = archive.by_name(&format!("swagger-ui-5.17.14/dist/{name}"))?;
        io::copy(
            &mut packed,
            &mut File::create(Path::new(&env::var("OUT_DIR")?).join(name))?,
        )?;
    }
    Ok(())
}
