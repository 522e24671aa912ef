//! A connection's SASL authentication, and re-authentication (KIP-368).

use std::rc::Rc;
use std::time::Duration;

use super::Fault;
use super::context::Context;
use crate::auth::AccessLevel;
use crate::auth::sasl::{Exchange, Mechanism, Step};
use crate::controller::ApiError;
use crate::io::{coarse_now, now, sleep};
use crate::metrics::{self, Counter};
use crate::wire::messages::{ApiVersionsRequest, SaslAuthenticateRequest, SaslHandshakeRequest};
use crate::wire::{ErrorCode, Request};

/// Slows down the guessing of passwords.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) enum Login {
    /// It is over, or none is needed.
    #[default]
    Done,
    Due,
    /// With `true`, messages come in bare frames, as before KIP-152.
    Underway(Exchange, bool),
    /// The connection closes once it has been told.
    Failed(&'static str),
}

impl Context<'_> {
    pub(super) fn is_logged_in(&self) -> bool {
        matches!(*self.login.borrow(), Login::Done)
    }

    /// Unlike [`Self::is_logged_in`], this holds during re-authentication.
    pub(super) fn has_logged_in(&self) -> bool {
        self.principal.borrow().access_level != AccessLevel::Unauthenticated
    }

    pub(super) fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        let (enabled, authenticator) = (
            &self.shard.settings().sasl_mechanisms,
            &self.shard.node.authenticator,
        );
        Mechanism::ALL.into_iter().filter(move |it| {
            enabled.iter().any(|name| name == it.name())
                && (*it != Mechanism::OAuthBearer || authenticator.takes_tokens())
        })
    }

    pub(super) fn awaits_bare_message(&self) -> bool {
        matches!(*self.login.borrow(), Login::Underway(_, true))
    }

    pub(super) fn check_login(&self) -> Result<(), Fault> {
        match *self.login.borrow() {
            Login::Failed(why) => Err(Fault::Login(why)),
            _ => Ok(()),
        }
    }

    /// Whether the connection may send this kind of request at all.
    pub(super) fn admit(&self, api_key: i16) -> Result<(), Fault> {
        match api_key {
            _ if self
                .principal
                .borrow()
                .is_deleted(&self.shard.view().image.security) =>
            {
                Err(Fault::Login("its user has been deleted"))
            }
            ApiVersionsRequest::KEY | SaslHandshakeRequest::KEY | SaslAuthenticateRequest::KEY => {
                Ok(())
            }
            _ if self
                .session
                .borrow()
                .expires
                .is_some_and(|at| at <= coarse_now()) =>
            {
                Err(Fault::Login(
                    "its login has expired, and it has not authenticated again",
                ))
            }
            _ if self.is_logged_in() => Ok(()),
            _ => Err(Fault::Login("it sent a request without logging in by SASL")),
        }
    }

    fn out_of_turn(&self, login: Login) -> ErrorCode {
        if !matches!(login, Login::Done) {
            (self.login).replace(Login::Failed("a SASL request came out of turn"));
        }
        ErrorCode::ILLEGAL_SASL_STATE
    }

    pub(super) fn choose_mechanism(&self, name: &str, is_bare: bool) -> Result<(), ErrorCode> {
        let session = &mut *self.session.borrow_mut();
        let chosen =
            Mechanism::named(name).filter(|it| self.mechanisms().any(|known| known == *it));
        let login = match self.login.take() {
            Login::Done if session.mechanism.is_some() && !is_bare => Login::Due,
            login => login,
        };
        match (
            login,
            chosen.filter(|it| session.mechanism.is_none_or(|first| first == *it)),
        ) {
            (Login::Due, Some(mechanism)) => {
                session.mechanism = Some(mechanism);
                (self.login).replace(Login::Underway(Exchange::Chosen(mechanism), is_bare));
                Ok(())
            }
            (Login::Due, None) => {
                (self.login).replace(Login::Failed("its SASL mechanism is not supported"));
                Err(ErrorCode::UNSUPPORTED_SASL_MECHANISM)
            }
            (login, _) => Err(self.out_of_turn(login)),
        }
    }

    /// Takes the client's next message, and returns the reply.
    pub(super) async fn authenticate(&self, message: &[u8]) -> Result<String, ApiError> {
        let (exchange, is_bare) = match self.login.take() {
            Login::Underway(exchange, is_bare) => (exchange, is_bare),
            login => {
                return Err(ApiError::new(
                    self.out_of_turn(login),
                    "No login is under way.",
                ));
            }
        };
        self.login.replace(Login::Failed("its login was cut short"));
        let (view, address) = (self.shard.view(), self.principal.borrow().address);
        let judges = (&self.shard.node.authenticator, &*view.image.security);
        let tried = exchange.user_in(message);
        let step = exchange
            .step(message, address, judges)
            .await
            .and_then(|step| match &step.0 {
                Step::Done(new, _)
                    if self.has_logged_in() && new.user != self.principal.borrow().user =>
                {
                    Err("a connection cannot change its user")
                }
                _ => Ok(step),
            });
        match step {
            Ok((Step::Next(exchange), reply)) => {
                self.login.replace(Login::Underway(exchange, is_bare));
                Ok(reply)
            }
            Ok((Step::Done(principal, valid_for), reply)) => {
                let lifetime = valid_for
                    .into_iter()
                    .chain(self.shard.settings().reauthentication_interval)
                    .min();
                self.session.borrow_mut().expires = lifetime.map(|it| now() + it);
                self.principal.replace(Rc::new(principal));
                self.traffic.take();
                self.login.replace(Login::Done);
                Ok(reply)
            }
            Err(why) => {
                metrics::add(Counter::AuthenticationFailures, 1);
                let (user, mechanism) = (
                    tried.as_deref().map(|it| judges.0.loggable(judges.1, it)),
                    self.session.borrow().mechanism.map(Mechanism::name),
                );
                tracing::warn!(user, %address, mechanism, "a login failed: {why}");
                self.login.replace(Login::Failed(why));
                sleep(FAILURE_PAUSE).await;
                let message = format!("Authentication failed: {why}.");
                Err(ApiError::new(
                    ErrorCode::SASL_AUTHENTICATION_FAILED,
                    message,
                ))
            }
        }
    }
}
