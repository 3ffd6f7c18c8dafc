//! The classes and the preprocessing, which follow from all clients' introductions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::message::Hello;
use crate::Result;
use crate::config::Settings;
use crate::data::{Column, Pixels, Preprocessing};
use crate::support::error::refuse;
use crate::support::text::natural_order;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agreement {
    /// Every class that some client trains on. A network has an output for each.
    pub classes: Vec<String>,
    pub preprocessing: Preprocessing,
}

impl Agreement {
    pub fn of(settings: &Settings, hellos: &[Hello]) -> Result<Self> {
        let by_order: BTreeMap<_, _> =
            hellos.iter().flat_map(|hello| &hello.member.classes).map(|name| (natural_order(name), name)).collect();
        let classes: Vec<String> = by_order.into_values().cloned().collect();
        if let [only] = classes.as_slice() {
            refuse!(
                "all training data is of the one class `{only}`, so there is nothing to tell apart; check `data.layout`"
            );
        }
        let (tables, images): (Vec<&Hello>, Vec<&Hello>) = hellos.iter().partition(|hello| !hello.columns.is_empty());
        let preprocessing = match (tables.first(), images.first(), &settings.model.pretrained) {
            (Some(one), Some(other), _) => {
                refuse!("client `{}` has a table or vectors, and `{}` has images", one.member.name, other.member.name)
            }
            (Some(_), ..) => {
                let named: Vec<_> =
                    tables.iter().map(|hello| (hello.member.name.as_str(), &hello.columns[..])).collect();
                Preprocessing::Columns(Column::agree(&named)?)
            }
            (.., Some(pretrained)) => Preprocessing::Images(pretrained.pixels),
            _ => Preprocessing::Images(Pixels::plain(settings.data.reading.framing.image_size)),
        };
        if !preprocessing.is_sound() {
            refuse!("the numbers of some column are too large to scale");
        }
        Ok(Self { classes, preprocessing })
    }
}
