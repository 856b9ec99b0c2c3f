//! The executor against real servers on loopback. Only the tools' back ends are scripted.

mod caching;
mod descriptors;
mod drill;
mod failure;
mod http;
mod import;
mod operate;
mod process;
mod selection;
mod shaping;
mod sql;
mod support;
