use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use reqwest::{Client, RequestBuilder, header::HeaderMap};

use super::{TIMEOUT, Value, eventually, json};

#[derive(Clone)]
pub struct Api {
    pub port: u16,
    client: Client,
    api_key: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Api {
    pub fn new(port: u16) -> Self {
        Self {
            port,
            client: Client::builder()
                .no_proxy()
                .timeout(TIMEOUT)
                .build()
                .unwrap(),
            api_key: None,
        }
    }

    pub fn with_key(&self, api_key: &str) -> Self {
        Self {
            api_key: Some(api_key.into()),
            ..self.clone()
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// A POST with no body and no label.
    pub fn request(&self, path: &str) -> RequestBuilder {
        let request = self.client.post(self.url(path));
        self.api_key
            .iter()
            .fold(request, RequestBuilder::bearer_auth)
    }

    pub fn json_request(&self, path: &str, body: impl ToString) -> RequestBuilder {
        self.request(path)
            .header("content-type", "application/json")
            .body(body.to_string())
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Reply {
        Reply::of(self.json_request(path, body)).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.client.get(self.url(path))).await
    }

    pub async fn until_ready(&self) {
        eventually("it is ready", async || {
            self.get("/readyz").await.status == 200
        })
        .await;
    }

    pub async fn metric(&self, series: &str) -> f64 {
        let page = self.get("/metrics").await.text;
        let value = page
            .lines()
            .find_map(|line| line.strip_prefix(&format!("idemtoken_{series} ")));
        value
            .unwrap_or_else(|| panic!("no {series} in {page}"))
            .parse()
            .unwrap()
    }

    /// Follows the cursors to the end.
    pub async fn open_grants(&self, mut query: Value) -> Vec<Value> {
        let mut grants = Vec::new();
        loop {
            let page = self.post("/grants/list", &query).await.is(200, "").json;
            grants.extend(page["grants"].as_array().unwrap().clone());
            let Some(cursor) = page.get("next_cursor") else {
                return grants;
            };
            query["cursor"] = cursor.clone();
        }
    }

    pub async fn token(&self, mut issue: Value) -> Operation {
        let reply = self.post("/tokens", &issue).await.is(201, "");
        issue
            .as_object_mut()
            .unwrap()
            .retain(|field, _| field == "scope" || field == "subject");
        issue["token"] = reply.json["token"].clone();
        Operation {
            api: self.clone(),
            identity: issue,
        }
    }

    pub fn key(&self, key: impl ToString) -> Operation {
        Operation {
            api: self.clone(),
            identity: json!({"scope": "pay", "subject": "42", "key": key.to_string()}),
        }
    }

    /// A fresh token and a fresh key, for rules that both share.
    pub async fn token_and_key(&self) -> [Operation; 2] {
        [
            self.token(json!({"scope": "pay", "subject": "42"})).await,
            self.key(rand::random::<u64>()),
        ]
    }
}

impl Reply {
    pub async fn try_of(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Self {
            status,
            headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        })
    }

    pub async fn of(request: RequestBuilder) -> Self {
        Self::try_of(request).await.unwrap()
    }

    /// The state of a success, or the code of an error.
    pub fn outcome(&self) -> &str {
        self.json[if self.status < 300 { "state" } else { "code" }]
            .as_str()
            .unwrap_or_default()
    }

    /// Also holds every error to the form that the contract gives.
    #[track_caller]
    pub fn is(self, status: u16, outcome: &str) -> Self {
        assert_eq!(
            (self.status, self.outcome()),
            (status, outcome),
            "{}",
            self.text
        );
        if status >= 400 {
            assert_eq!(self.headers["content-type"], "application/problem+json");
            assert!(
                self.json["status"] == status
                    && self.json["title"].is_string()
                    && self.json["detail"].is_string()
            );
            assert_eq!(self.headers.contains_key("retry-after"), status >= 500);
            assert!(
                status >= 500 || self.json.get("attempt").is_none(),
                "{}",
                self.text
            );
        }
        self
    }
}

/// One token or key.
#[derive(Clone)]
pub struct Operation {
    pub api: Api,
    pub identity: Value,
}

impl Operation {
    pub fn is_token(&self) -> bool {
        self.identity.get("token").is_some()
    }

    pub fn first_sent_at(mut self, time: &str) -> Self {
        self.identity["first_sent_at"] = time.into();
        self
    }

    pub fn via(&self, api: &Api) -> Self {
        Self {
            api: api.clone(),
            ..self.clone()
        }
    }

    /// The verb `grant` is consume or claim.
    pub fn request(&self, verb: &str, mut fields: Value) -> RequestBuilder {
        let (family, grant) = if self.is_token() {
            ("tokens", "consume")
        } else {
            ("keys", "claim")
        };
        for (name, value) in self.identity.as_object().unwrap() {
            fields
                .as_object_mut()
                .unwrap()
                .entry(name)
                .or_insert(value.clone());
        }
        if !["grant", "cancel", "status"].contains(&verb) {
            fields.as_object_mut().unwrap().remove("first_sent_at");
        }
        self.api.json_request(
            &format!("/{family}/{}", verb.replace("grant", grant)),
            fields,
        )
    }

    pub async fn call(&self, verb: &str, fields: Value) -> Reply {
        Reply::of(self.request(verb, fields)).await
    }

    pub async fn grant(&self, attempt: &str) -> Reply {
        self.call("grant", json!({"attempt": attempt})).await
    }

    pub async fn lease(&self, attempt: &str, seconds: u32) -> Reply {
        self.call(
            "grant",
            json!({"attempt": attempt, "lease_seconds": seconds}),
        )
        .await
    }

    pub async fn complete(&self, attempt: &str, result: Value) -> Reply {
        self.call("complete", json!({"attempt": attempt, "result": result}))
            .await
    }

    pub async fn release(&self, attempt: &str) -> Reply {
        self.call("release", json!({"attempt": attempt})).await
    }

    pub async fn cancel(&self) -> Reply {
        self.call("cancel", json!({})).await
    }

    pub async fn status(&self) -> Reply {
        self.call("status", json!({})).await
    }
}

/// A bare connection, for what an HTTP client will not send.
pub struct Raw(BufReader<TcpStream>);

impl Raw {
    pub fn open(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn send(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    pub fn head(path: &str, length: usize) -> String {
        format!(
            "POST {path} HTTP/1.1\r\nhost: test\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n"
        )
    }

    pub fn post(self, path: &str, body: &str) -> Self {
        self.send(Self::head(path, body.len()) + body)
    }

    pub fn close_sending_half(self) -> Self {
        self.0
            .get_ref()
            .shutdown(std::net::Shutdown::Write)
            .unwrap();
        self
    }

    pub fn reset(self) {
        let socket = socket2::SockRef::from(self.0.get_ref());
        socket.set_linger(Some(std::time::Duration::ZERO)).unwrap();
    }

    pub fn reply(&mut self) -> Reply {
        let mut lines = (&mut self.0)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let status = lines.next().expect("a reply")[9..12].parse().unwrap();
        let header = |line: String| {
            line.split_once(": ")
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        };
        let headers: HeaderMap = lines.filter_map(header).collect();
        let mut text = String::new();
        let length = headers["content-length"].to_str().unwrap().parse().unwrap();
        (&mut self.0)
            .take(length)
            .read_to_string(&mut text)
            .unwrap();
        Reply {
            status,
            headers,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        }
    }

    pub fn until_closed(mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }
}
