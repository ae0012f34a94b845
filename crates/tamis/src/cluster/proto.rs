//! DataFusion's own operators and expressions as bytes, by way of datafusion-proto.
//!
//! Each operator is encoded alone, with stand-ins for its inputs. That way no plan is too deep for
//! protobuf, and an operator can be tried without sending what is below it.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use datafusion_distributed::DistributedCodec;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalExprNode;
use prost::Message;
use serde::{Deserialize, Serialize};
use tamis_functions::{
    CoalesceExpr, FunctionMessage, custom_aggregate, custom_window_function, external,
};
use tamis_model::wire::{self, Blob};

use crate::error::{DataFusionResult, EngineError, Result};
use crate::exec::leaf::childless;

/// A physical operator with its inputs.
pub(super) type Exec = Arc<dyn ExecutionPlan>;

pub(super) fn encode_expr(expr: &Arc<dyn PhysicalExpr>) -> Result<Blob> {
    Ok(Blob(serialize_physical_expr(expr, &InputCodec(Vec::new()))?.encode_to_vec()))
}

pub(super) fn decode_expr(
    sent: &Blob,
    schema: &Schema,
    task: &TaskContext,
) -> Result<Arc<dyn PhysicalExpr>> {
    let node = PhysicalExprNode::decode(&sent.0[..]).map_err(EngineError::unexpected)?;
    Ok(parse_physical_expr(&node, task, schema, &InputCodec(Vec::new()))?)
}

pub(super) fn encode_operator(operator: &Exec) -> Result<Blob> {
    let placeholder = |(number, input): (usize, &Exec)| {
        Arc::new(InputPlaceholder { number, properties: Arc::clone(input.properties()) }) as Exec
    };
    let placeholders = operator.children().into_iter().enumerate().map(placeholder).collect();
    let alone = replace_children_if_necessary(Arc::clone(operator), placeholders)?;
    Ok(Blob(physical_plan_to_bytes_with_extension_codec(alone, &InputCodec(Vec::new()))?.into()))
}

pub(super) fn decode_operator(sent: &Blob, inputs: Vec<Exec>, task: &TaskContext) -> Result<Exec> {
    Ok(physical_plan_from_bytes_with_extension_codec(&sent.0, task, &InputCodec(inputs))?)
}

/// A stage boundary: the leaf at which rows arrive from another stage.
#[derive(Serialize, Deserialize)]
pub(super) struct BoundaryMessage(Blob);

impl BoundaryMessage {
    /// Its partitioning must be by plain columns.
    pub fn of(boundary: &Exec) -> Result<Self> {
        let bytes =
            physical_plan_to_bytes_with_extension_codec(Arc::clone(boundary), &DistributedCodec)?;
        Ok(Self(Blob(bytes.into())))
    }

    pub fn receive(&self) -> Result<Exec> {
        let Blob(bytes) = &self.0;
        let task = TaskContext::default();
        Ok(physical_plan_from_bytes_with_extension_codec(bytes, &task, &DistributedCodec)?)
    }
}

/// The codec for one DataFusion operator. It holds the real inputs that the placeholders stand for.
#[derive(Debug)]
struct InputCodec(Vec<Exec>);

impl PhysicalExtensionCodec for InputCodec {
    fn try_encode(
        &self,
        operator: Exec,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        let Some(placeholder) = operator.downcast_ref::<InputPlaceholder>() else {
            return internal_err!("{} cannot be sent", operator.name());
        };
        *bytes = wire::to_bytes(&placeholder.number).map_err(external)?;
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Exec],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Exec> {
        let number: usize = wire::from_bytes(bytes).map_err(external)?;
        self.0.get(number).cloned().map_or_else(|| internal_err!("an input is missing"), Ok)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> DataFusionResult<()> {
        *bytes = wire::to_bytes(&FunctionMessage::of(function)?).map_err(external)?;
        Ok(())
    }

    fn try_decode_udf(&self, _: &str, bytes: &[u8]) -> DataFusionResult<Arc<ScalarUDF>> {
        wire::from_bytes::<FunctionMessage>(bytes).map_err(external)?.receive().map(Arc::new)
    }

    /// Ours are known by their names, which none of DataFusion's has.
    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> DataFusionResult<Arc<AggregateUDF>> {
        custom_aggregate(name)
            .ok_or_else(|| internal_datafusion_err!("there is no aggregate {name}"))
    }

    fn try_decode_udwf(&self, name: &str, _: &[u8]) -> DataFusionResult<Arc<WindowUDF>> {
        custom_window_function(name)
            .ok_or_else(|| internal_datafusion_err!("there is no window function {name}"))
    }

    /// `coalesce` is our only expression, and has nothing but its arguments.
    fn try_encode_expr(
        &self,
        expr: &Arc<dyn PhysicalExpr>,
        _: &mut Vec<u8>,
        _: &PhysicalExprEncodeCtx,
    ) -> DataFusionResult<()> {
        if expr.is::<CoalesceExpr>() { Ok(()) } else { internal_err!("{expr} cannot be sent") }
    }

    fn try_decode_expr(
        &self,
        _: &[u8],
        arguments: &[Arc<dyn PhysicalExpr>],
        _: &PhysicalExprDecodeCtx,
    ) -> DataFusionResult<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(CoalesceExpr(arguments.to_vec())))
    }
}

/// Stands for an operator's input while the operator alone is encoded.
#[derive(Debug)]
struct InputPlaceholder {
    number: usize,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for InputPlaceholder {
    childless!();

    fn name(&self) -> &str {
        "StandIn"
    }

    fn execute(
        &self,
        _: usize,
        _: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        internal_err!("a stand-in was run")
    }
}

impl DisplayAs for InputPlaceholder {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
