//! A file for each step, with its declaration, a site's answer and the coordinator's use of the answers.

pub mod calibrate;
pub mod columns;
pub mod count;
pub mod finish;
pub mod hello;
pub mod histograms;
pub mod share;
pub mod statistics;
pub mod train;
pub mod validate;
