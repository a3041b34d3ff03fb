//! From settings to the user's own model and training function.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ModelAccess;
use super::cache::{CacheKey, Keyed};
use super::external::find_supplied;
use super::registry::ConfiguredDefense;
use super::resolver::{Resolver, take};
use crate::error::ensure;
use crate::graph::Split;
use crate::model::{Binding, ExternalInterface, ExternalModel, NodeModel, Output};
use crate::train::{ExternalTrainer, ModelTrainer};
use crate::{Result, RunContext};

impl Resolver<'_> {
    /// The key of the settings that say how to call `name`, and what its outputs mean.
    fn read_interface_key(&mut self, name: &str) -> Result<CacheKey> {
        ensure!(
            self.summary.features > 0,
            NotApplicable,
            "your own model is given features, and this graph has none"
        );
        Ok(CacheKey::default().with_input((
            name,
            take!(self.model_output_key),
            take!(self.class_order),
        )))
    }

    fn probe_model(&self, name: &str) -> Result<Arc<ExternalModel>> {
        let (supplied, given, graph) =
            (self.dataset_context.supplied, self.given, self.dataset.graph());
        let Binding { function, arcs } = match supplied.query_models.get(name) {
            Some(bind) => bind(self.dataset, given.model_output_key.as_deref())?,
            None => Binding::from_model_fn(
                find_supplied(&supplied.models, "model", &given.model)?,
                self.dataset,
            ),
        };
        let interface = ExternalInterface::new(
            name,
            self.dataset,
            arcs,
            given.model_output,
            given.class_order.clone(),
        )?;
        let model = interface.create_model(function, graph)?;
        let model =
            model.calibrate_on_graph(graph, given.model_access != Some(ModelAccess::Queries))?;
        ensure!(
            model.get_capabilities().has_gradients
                || given.model_access != Some(ModelAccess::Gradients),
            Invalid,
            "the model {name} has no gradient that matches finite differences; leave out --model-access"
        );
        Ok(Arc::new(model))
    }

    /// The user's model, if one is named. It is probed once for all the runs on a graph, since the
    /// plan depends on whether it has gradients.
    pub fn read_external_model(
        &mut self,
        defense: &ConfiguredDefense,
    ) -> Result<Option<Keyed<Arc<ExternalModel>>>> {
        let Some(name) = take!(self.model) else { return Ok(None) };
        defense.check_pretrained("your own model")?;
        let (key, cache) = (self.read_interface_key(&name)?, self.dataset_context.cache);
        let add_meaning =
            |output: Option<Output>, access: Option<ModelAccess>| key.with_input((output, access));
        let given_key = add_meaning(self.given.model_output, self.given.model_access);
        let model = cache.get_or_compute(given_key, || self.probe_model(&name))?;
        let capabilities = model.get_capabilities();
        let access =
            if capabilities.has_gradients { ModelAccess::Gradients } else { ModelAccess::Queries };
        let (output, access) =
            (take!(self.model_output, capabilities.output), take!(self.model_access, access));
        // A run that repeats a record's settings finds the same model under this key.
        let key = add_meaning(Some(output), Some(access));
        Ok(Some(Keyed { value: cache.get_or_compute(key, || Ok(model))?, key }))
    }

    /// The duration of one call of the user's training function on the clean graph.
    pub fn measure_fit_duration(&mut self) -> Result<Duration> {
        let trainer = self.read_external_trainer(&ConfiguredDefense::create_disabled())?;
        let split = self.read_or_draw_split(Split::draw_balanced)?;
        let data = self.dataset_context.build_training_data(self.dataset.graph(), &split);
        let (context, start) = (RunContext::new(self.seed), Instant::now());
        trainer.map(|trainer| trainer.value.fit_model(&data, &context)).transpose()?;
        Ok(start.elapsed())
    }

    /// The user's training function, if one is named.
    pub fn read_external_trainer(
        &mut self,
        defense: &ConfiguredDefense,
    ) -> Result<Option<Keyed<ExternalTrainer>>> {
        let Some(name) = take!(self.fit) else { return Ok(None) };
        defense.check_pretrained("your own model")?;
        let has_model = self.read_external_model(defense)?.is_some();
        let output = if has_model { self.used.model_output } else { take!(self.model_output) };
        let key = self.read_interface_key(&name)?.with_input((output, has_model));
        let (given, dataset_context) = (self.given, self.dataset_context);
        let bind_trainer = || {
            let bind = find_supplied(&dataset_context.supplied.trainers, "fit", &given.fit)?;
            let Binding { function, arcs } = bind(self.dataset, given.model_output_key.as_deref())?;
            let interface = ExternalInterface::new(
                &name,
                self.dataset,
                arcs,
                output,
                given.class_order.clone(),
            )?;
            if has_model {
                interface.skip_validation();
            }
            Ok(ExternalTrainer { interface, function, test_graph: None })
        };
        Ok(Some(Keyed { value: dataset_context.cache.get_or_compute(key, bind_trainer)?, key }))
    }
}
