//! The table of routes. A test checks `openapi.json` against it.

use hyper::body::Incoming;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, Request, StatusCode};
use percent_encoding::percent_decode_str;

use super::login::{self, ConnectionInfo};
use super::reply::{Outcome, Reply, Response};
use super::request::{Call, parse_query, read_body};
use super::{
    changes, cluster, console, groups, monitoring, origin, records, search, topics, traffic,
};
use crate::gateway::Gateway;
use crate::metrics::{self, Counter};

const DESCRIPTION: &str = include_str!("openapi.json");

/// What a route needs before it is served.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    /// Not even a known `Host`, since the route reveals nothing.
    Nothing,
    /// Nothing, but the route reveals more to a request that would pass `Authenticated`.
    OptionalLogin,
    /// A same-origin request, authenticated if the broker requires that.
    Authenticated,
    /// As `Authenticated`, and the broker must be serving.
    Broker,
}

struct Route {
    method: Method,
    path: &'static str,
    query: &'static [&'static str],
    needs: Needs,
    handle: for<'a> fn(&'a Call<'a>) -> futures_util::future::LocalBoxFuture<'a, Outcome>,
}

macro_rules! routes {
    ($($method:ident $path:literal [$($query:literal),*] $needs:ident => $handle:path,)*) => {
        const ROUTES: &[Route] = &[$(Route {
            method: Method::$method,
            path: $path,
            query: &[$($query),*],
            needs: Needs::$needs,
            handle: |call| Box::pin($handle(call)),
        }),*];
    };
}

routes! {
    GET "/" [] Authenticated => console::page,
    GET "/console/{file}" [] Authenticated => console::file,
    GET "/openapi.json" [] Authenticated => description,
    GET "/health/live" [] Nothing => monitoring::live,
    GET "/health/ready" [] Nothing => monitoring::ready,
    GET "/health/replicated" [] OptionalLogin => monitoring::replicated,
    GET "/metrics" [] Authenticated => monitoring::metrics,
    GET "/nodes" [] Broker => monitoring::nodes,
    GET "/nodes/{node}" [] Broker => monitoring::activity,
    GET "/top" ["limit"] Broker => traffic::top,
    GET "/connections" ["limit"] Broker => traffic::connections,
    GET "/topics" [] Broker => topics::list,
    GET "/topics/{topic}" [] Broker => topics::describe,
    POST "/topics/{topic}" [] Broker => topics::create,
    POST "/topics/{topic}/produce" ["create"] Broker => records::produce,
    GET "/topics/{topic}/consume" ["group", "offset", "ts_ms", "limit", "partition", "wait_ms", "isolation"] Broker => records::consume,
    POST "/topics/{topic}/commit" [] Broker => groups::commit,
    GET "/topics/{topic}/groups/{group}" [] Broker => groups::lag,
    GET "/groups" [] Broker => groups::list,
    GET "/groups/{group}" [] Broker => groups::describe,
    DELETE "/groups/{group}" [] Broker => changes::delete_group,
    POST "/groups/{group}/seek" [] Broker => changes::seek,
    GET "/lags" [] Broker => groups::lags,
    DELETE "/topics/{topic}" [] Broker => changes::delete_topic,
    POST "/topics/{topic}/alter" [] Broker => changes::alter_topic,
    POST "/topics/{topic}/trim" [] Broker => changes::trim,
    POST "/topics/{topic}/search" [] Broker => search::search,
    GET "/topics/{topic}/latest" ["key", "key_encoding", "partition", "before"] Broker => search::latest,
    GET "/topics/{topic}/records/{partition}/{offset}" ["isolation"] Broker => search::record,
    GET "/sizes" [] Broker => cluster::sizes,
    GET "/moves" [] Broker => cluster::moves,
    GET "/users" [] Broker => cluster::users,
    GET "/acls" [] Broker => cluster::acls,
    GET "/quotas" [] Broker => cluster::quotas,
    GET "/transactions" [] Broker => cluster::transactions,
    GET "/session" [] Broker => console::session,
    GET "/logout" [] Nothing => login::log_out,
}

async fn description(_: &Call<'_>) -> Outcome {
    Ok(Reply::encoded_json(DESCRIPTION))
}

impl Route {
    /// The path parameters, if `path` matches this route.
    fn match_path(&self, path: &str) -> Option<Vec<String>> {
        let (mut given, mut names) = (path.trim_end_matches('/').split('/'), Vec::new());
        for expected in self.path.trim_end_matches('/').split('/') {
            match given.next()? {
                part if expected.starts_with('{') => {
                    names.push(percent_decode_str(part).decode_utf8().ok()?.into())
                }
                part => (part == expected).then_some(())?,
            }
        }
        given.next().is_none().then_some(names)
    }

    async fn serve(
        &self,
        gateway: &Gateway,
        request: Request<Incoming>,
        names: Vec<String>,
        info: ConnectionInfo,
    ) -> Outcome {
        let (shard, (head, body)) = (&gateway.shard, request.into_parts());
        let authenticate = async {
            origin::check(&head.headers, shard.settings())?;
            login::check(gateway, &head.headers, info).await
        };
        let is_authenticated = match self.needs {
            Needs::Nothing => false,
            Needs::OptionalLogin => authenticate.await.is_ok(),
            Needs::Authenticated | Needs::Broker => authenticate.await.map(|()| true)?,
        };
        let mut query = Default::default();
        if self.needs == Needs::Broker {
            monitoring::check_serving(shard)?;
            query = parse_query(head.uri.query().unwrap_or_default(), self.query)?;
        }
        let (body, _memory) = match self.method {
            Method::POST => read_body(shard, body).await?,
            _ => Default::default(),
        };
        (self.handle)(&Call {
            gateway,
            is_authenticated,
            names,
            query,
            body,
            headers: &head.headers,
        })
        .await
    }
}

pub(super) async fn respond(
    gateway: &Gateway,
    request: Request<Incoming>,
    info: ConnectionInfo,
) -> Response {
    metrics::add(Counter::HttpRequests, 1);
    let path = request.uri().path();
    let mut matching = Vec::from_iter(
        ROUTES
            .iter()
            .filter_map(|it| Some((it, it.match_path(path)?))),
    );
    let method = match request.method() {
        &Method::HEAD => &Method::GET,
        method => method,
    };
    let allowed = Vec::from_iter(matching.iter().map(|(it, _)| it.method.as_str())).join(", ");
    matching.retain(|(route, _)| route.method == method);
    let reply = match matching.pop() {
        Some((route, _)) if info.is_overflow && route.needs == Needs::Broker => Reply::error(
            StatusCode::SERVICE_UNAVAILABLE,
            "too many HTTP connections are open",
        ),
        Some((route, names)) => route
            .serve(gateway, request, names, info)
            .await
            .unwrap_or_else(|error| error),
        None if allowed.is_empty() => Reply::error(
            StatusCode::NOT_FOUND,
            "no such path; /openapi.json lists them",
        ),
        None => Reply::error(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this path takes {allowed}"),
        ),
    };
    let mut response = reply.into_response(&gateway.shard).await;
    if response.status() == StatusCode::METHOD_NOT_ALLOWED {
        let allowed = HeaderValue::from_str(&allowed.replace("GET", "GET, HEAD"));
        (response.headers_mut()).insert(ALLOW, allowed.expect("methods are ASCII"));
    }
    response
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_description_has_exactly_these_routes_and_parameters() {
        let description: Value = serde_json::from_str(DESCRIPTION).unwrap();
        let mut described = BTreeSet::new();
        for (path, operations) in description["paths"].as_object().unwrap() {
            for (method, operation) in operations.as_object().unwrap() {
                let parameters = operation["parameters"].as_array().into_iter().flatten();
                let parameters = parameters.map(|it| match it["$ref"].as_str() {
                    Some(pointer) => description.pointer(&pointer[1..]).unwrap(),
                    None => it,
                });
                let names = parameters.map(|it| format!("{} {}", it["in"], it["name"]));
                described.insert((
                    method.to_uppercase(),
                    path.clone(),
                    BTreeSet::from_iter(names),
                ));
            }
        }
        let routed = ROUTES.iter().map(|route| {
            let in_path = route
                .path
                .split('/')
                .filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'));
            let names = (in_path.map(|name| format!("\"path\" {name:?}")))
                .chain(route.query.iter().map(|name| format!("\"query\" {name:?}")));
            (
                route.method.to_string(),
                route.path.to_owned(),
                names.collect(),
            )
        });
        assert_eq!(described, routed.collect());
    }
}
