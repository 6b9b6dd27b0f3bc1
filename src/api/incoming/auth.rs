//! API keys: who is calling, for which tenant, and what they may do.

use axum::http::{
    HeaderMap,
    header::{AUTHORIZATION, ORIGIN},
};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{
    api::{
        outgoing::codes::{self, Code},
        routes::Route,
    },
    settings::{self, Role, Settings},
};

const DEFAULT_TENANT: &str = "default";
const MIN_KEY_CHARS: usize = 16;

pub struct Clients {
    with_keys: Vec<Client>,
    /// Who every caller is while no client is set.
    anonymous: Caller,
}

struct Client {
    /// Hashes have one length, so comparing them tells nothing of a key's.
    key_hash: [u8; 32],
    caller: Caller,
}

pub struct Caller {
    pub name: String,
    pub tenant: String,
    role: Role,
    has_key: bool,
}

impl Clients {
    pub fn new(Settings { auth, server, .. }: &Settings) -> Result<Self, String> {
        if auth.allow_anonymous && !auth.clients.is_empty() {
            return Err(
                "auth.allow_anonymous and auth.clients are both set; keep one of them".into(),
            );
        }
        let is_loopback = server.listen.ip().to_canonical().is_loopback();
        if auth.clients.is_empty() && !auth.allow_anonymous && !is_loopback {
            return Err(format!(
                "{} is reachable from other hosts, but no API key is set; set auth.clients.NAME.key, \
                 or set auth.allow_anonymous (IDEMTOKEN__AUTH__ALLOW_ANONYMOUS=true) on a network that you trust",
                server.listen
            ));
        }
        let mut clients: Vec<Client> = Vec::new();
        for (name, client) in &auth.clients {
            let client =
                Client::new(name, client).map_err(|why| format!("auth.clients.{name} {why}"))?;
            if clients
                .iter()
                .any(|other| other.key_hash == client.key_hash)
            {
                return Err(format!(
                    "auth.clients.{name} has the same key as another client"
                ));
            }
            clients.push(client);
        }
        // A proxy on this host, or a web page under another name, reaches loopback too.
        let role = if auth.anonymous_admin {
            Role::Admin
        } else {
            Role::Full
        };
        Ok(Self {
            with_keys: clients,
            anonymous: Caller {
                name: "anonymous".into(),
                tenant: DEFAULT_TENANT.into(),
                role,
                has_key: false,
            },
        })
    }

    pub fn admit(&self, headers: &HeaderMap, route: &Route) -> Result<&Caller, Code> {
        let is_anonymous = self.with_keys.is_empty();
        let caller = if is_anonymous {
            &self.anonymous
        } else {
            self.identify(headers).ok_or(codes::UNAUTHORIZED)?
        };
        match route.least_role() {
            least if caller.role >= least => Ok(caller),
            Role::Admin if is_anonymous => Err(codes::ADMIN_IS_CLOSED),
            Role::Admin => Err(codes::NOT_ADMIN),
            Role::Full | Role::Issuer => Err(codes::FORBIDDEN),
        }
    }

    fn identify(&self, headers: &HeaderMap) -> Option<&Caller> {
        let text = |name| headers.get(name)?.to_str().ok();
        let bearer = text(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = bearer
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, key)| key);
        // Behind a proxy with a login of its own, Authorization is taken.
        let key = bearer.or_else(|| text("x-api-key"))?;
        let key_hash = hash(key.trim());
        let mut known = None;
        // Every key is compared, so the time taken tells nothing.
        for client in &self.with_keys {
            if client.key_hash.ct_eq(&key_hash).into() {
                known = Some(&client.caller);
            }
        }
        known
    }
}

impl Caller {
    /// Without API keys every backend may be an admin. Then only a browser counts, which sends an Origin.
    pub fn is_operator(&self, headers: &HeaderMap) -> bool {
        self.role == Role::Admin && (self.has_key || headers.contains_key(ORIGIN))
    }
}

impl Client {
    fn new(name: &str, settings: &settings::Client) -> Result<Self, String> {
        let key: SecretString = match (&settings.key, &settings.key_file) {
            (Some(key), None) => key.clone(),
            // The path is not quoted: it is where a key gets pasted by mistake.
            (None, Some(file)) => settings::read_secret(file)
                .map_err(|why| format!("has a key_file that cannot be read: {why}"))?
                .into(),
            _ => return Err("needs either key or key_file, and not both".into()),
        };
        let key = key.expose_secret().trim_start_matches('\u{feff}').trim();
        if key.len() < MIN_KEY_CHARS {
            return Err(format!(
                "has a key that is too short: it needs {MIN_KEY_CHARS} characters; make one with `openssl rand -hex 32`"
            ));
        }
        if !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(
                "has a key that no header can carry; use printable ASCII, on one line".into(),
            );
        }
        let tenant = settings.tenant.as_deref().map_or(DEFAULT_TENANT, str::trim);
        if tenant.is_empty() {
            return Err("has an empty tenant".into());
        }
        Ok(Self {
            key_hash: hash(key),
            caller: Caller {
                name: name.into(),
                tenant: tenant.into(),
                role: settings.role,
                has_key: true,
            },
        })
    }
}

fn hash(key: &str) -> [u8; 32] {
    Sha256::digest(key).into()
}
