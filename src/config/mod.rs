//! Broker and topic settings.
