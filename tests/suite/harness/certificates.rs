use std::{fs, process::Command};

use tempfile::TempDir;

/// A private CA and a certificate for 127.0.0.1, made with openssl as an operator makes them.
pub struct Certificates(TempDir);

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

impl Certificates {
    pub fn new() -> Self {
        let files = Self(TempDir::new().unwrap());
        files.self_signed("ca", "");
        files.signed("server", "IP:127.0.0.1", 1);
        files
    }

    pub fn self_signed(&self, name: &str, options: &str) {
        self.openssl(&format!(
            "req -x509 {NEW_KEY} -keyout {name}.key -out {name}.crt -subj /CN={name} {options}"
        ));
    }

    pub fn self_signed_and_expired(&self, name: &str) {
        self.self_signed(name, "");
        self.openssl(&format!(
            "x509 -in {name}.crt -signkey {name}.key -days 0 -out {name}.crt"
        ));
    }

    pub fn signed(&self, name: &str, alt_name: &str, days: u32) {
        fs::write(
            self.path("extensions"),
            format!("subjectAltName={alt_name}"),
        )
        .unwrap();
        self.openssl(&format!(
            "req {NEW_KEY} -keyout {name}.key -out request -subj /CN={name}"
        ));
        self.openssl(&format!(
            "x509 -req -in request -CA ca.crt -CAkey ca.key -days {days} -extfile extensions -out {name}.crt"
        ));
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn redis_config(&self, server: &str, port: u16) -> String {
        let [ca, certificate, key] = ["ca.crt", &format!("{server}.crt"), &format!("{server}.key")]
            .map(|name| self.path(name));
        format!(
            "tls-port {port}\ntls-ca-cert-file {ca}\ntls-cert-file {certificate}\ntls-key-file {key}\n"
        )
    }

    fn openssl(&self, line: &str) {
        let run = Command::new("openssl")
            .args(line.split_whitespace())
            .current_dir(self.0.path())
            .output()
            .unwrap();
        assert!(run.status.success(), "{run:?}");
    }
}
