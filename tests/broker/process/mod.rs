//! Starting, configuring, watching and stopping the broker.

mod costs;
mod drivers;
mod dynamic;
mod monitoring;
mod reconfigure;
mod settings;
mod shutdown;
mod startup;
