//! API keys: who is calling, for which tenant, and what they may do.

use std::sync::Arc;

use anyhow::{Context, bail};
use axum::http::{
    HeaderMap,
    header::{AUTHORIZATION, ORIGIN},
};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{
    admission::Arrival,
    codes::{self, Code},
};
use crate::settings::{self, Role, Settings};

const DEFAULT_TENANT: &str = "default";
const MIN_KEY_CHARS: usize = 16;

pub struct Clients {
    with_keys: Vec<Arc<Client>>,
    /// Who every caller is while no client is set.
    anonymous: Arc<Client>,
}

pub struct Client {
    pub name: String,
    pub tenant: String,
    role: Role,
    /// Hashes have one length, so comparing them tells nothing of a key's.
    key_hash: [u8; 32],
}

/// Who has sent one request.
pub struct Caller {
    pub client: Arc<Client>,
    pub arrival: Arrival,
    /// Without API keys every backend may be an admin. Then only a browser counts, which sends an Origin.
    pub is_operator: bool,
}

impl Clients {
    pub fn new(Settings { auth, server, .. }: &Settings) -> anyhow::Result<Self> {
        if auth.allow_anonymous && !auth.clients.is_empty() {
            bail!("auth.allow_anonymous and auth.clients are both set; keep one of them");
        }
        let is_loopback = server.listen.ip().to_canonical().is_loopback();
        if auth.clients.is_empty() && !auth.allow_anonymous && !is_loopback {
            bail!(
                "{} is reachable from other hosts, but no API key is set; set auth.clients.NAME.key, \
                 or set auth.allow_anonymous (IDEMTOKEN__AUTH__ALLOW_ANONYMOUS=true) on a network that you trust",
                server.listen
            );
        }
        let mut with_keys: Vec<Arc<Client>> = Vec::new();
        for (name, client) in &auth.clients {
            let client = Client::new(name, client)?;
            if with_keys
                .iter()
                .any(|other| other.key_hash == client.key_hash)
            {
                bail!("auth.clients.{name} has the same key as another client");
            }
            with_keys.push(Arc::new(client));
        }
        let anonymous = Arc::new(Client {
            name: "anonymous".into(),
            tenant: DEFAULT_TENANT.into(),
            // A proxy on this host, or a web page under another name, reaches loopback too.
            role: if auth.anonymous_admin {
                Role::Admin
            } else {
                Role::Full
            },
            key_hash: [0; 32],
        });
        Ok(Self {
            with_keys,
            anonymous,
        })
    }

    pub fn admit(
        &self,
        headers: &HeaderMap,
        arrival: &Arrival,
        least_role: Role,
    ) -> Result<Caller, Code> {
        let is_anonymous = self.with_keys.is_empty();
        let client = if is_anonymous {
            &self.anonymous
        } else {
            self.identify(headers).ok_or(codes::UNAUTHORIZED)?
        };
        match least_role {
            _ if client.role >= least_role => Ok(Caller {
                client: client.clone(),
                arrival: arrival.clone(),
                is_operator: client.role == Role::Admin
                    && (!is_anonymous || headers.contains_key(ORIGIN)),
            }),
            Role::Admin if is_anonymous => Err(codes::ADMIN_IS_CLOSED),
            Role::Admin => Err(codes::NOT_ADMIN),
            Role::Full | Role::Issuer => Err(codes::FORBIDDEN),
        }
    }

    fn identify(&self, headers: &HeaderMap) -> Option<&Arc<Client>> {
        let text = |name| headers.get(name)?.to_str().ok();
        let bearer = text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, key)| key);
        // Behind a gateway, either header can hold the gateway's own credentials.
        let mut keys = [bearer, text("x-api-key")].into_iter().flatten();
        keys.find_map(|key| self.client_with(key))
    }

    fn client_with(&self, key: &str) -> Option<&Arc<Client>> {
        let key_hash = hash(key.trim());
        let mut known = None;
        // Every key is compared, so the time taken tells nothing.
        for client in &self.with_keys {
            if client.key_hash.ct_eq(&key_hash).into() {
                known = Some(client);
            }
        }
        known
    }
}

impl Client {
    fn new(name: &str, settings: &settings::Client) -> anyhow::Result<Self> {
        let setting = format!("auth.clients.{name}");
        let key: SecretString = match (&settings.key, &settings.key_file) {
            (Some(key), None) => key.clone(),
            // The path is not quoted: it is where a key gets pasted by mistake.
            (None, Some(file)) => settings::read_secret(file)
                .with_context(|| format!("{setting} has a key_file that cannot be read"))?
                .into(),
            _ => bail!("{setting} needs either key or key_file, and not both"),
        };
        let key = key.expose_secret().trim_start_matches('\u{feff}').trim();
        if key.len() < MIN_KEY_CHARS {
            bail!(
                "{setting} has a key that is too short: it needs {MIN_KEY_CHARS} characters; make one with `openssl rand -hex 32`"
            );
        }
        if !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            bail!("{setting} has a key that no header can carry; use printable ASCII, on one line");
        }
        let tenant = settings.tenant.as_deref().map_or(DEFAULT_TENANT, str::trim);
        if tenant.is_empty() {
            bail!("{setting} has an empty tenant");
        }
        Ok(Self {
            name: name.into(),
            tenant: tenant.into(),
            role: settings.role,
            key_hash: hash(key),
        })
    }
}

fn hash(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}
