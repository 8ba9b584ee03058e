//! From the file's messages to a [`Model`]: names become numbers, calls become their functions'
//! nodes, and all that tremula lacks is gathered into one refusal.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tremula_graph::{Error, ErrorKind, Result, ensure, limits};

use super::external::Folder;
use super::{Attribute, Body, Model, Node, ValueId, ValueInfo, order, proto, weights};
use crate::Array;
use crate::ops::{self, Operator};

/// The deepest nesting of subgraphs and function calls.
const MAX_NESTING: usize = 32;
/// The most nodes of a model, once its functions are inlined.
const MAX_NODES: usize = 1 << 19;

pub(super) fn model(file: &proto::Model, folder: Option<&Folder>) -> Result<Model> {
    let graph = file
        .graph
        .as_ref()
        .ok_or_else(|| Error::invalid("not an ONNX model, or a cut one: it has no graph"))?;
    let functions = file.functions.iter().map(|function| {
        (
            (
                domain(&function.domain),
                &*function.name,
                &*function.overload,
            ),
            function,
        )
    });
    let mut resolver = Resolver {
        folder,
        functions: functions.collect(),
        constants: Vec::new(),
        constant_names: FxHashMap::default(),
        lacking: BTreeSet::new(),
        nodes_seen: 0,
    };
    let context = Context {
        opsets: &file.opsets,
        arguments: &[],
        depth: 0,
    };
    let mut body = resolver.graph(graph, None, context)?;

    let mut inputs = Vec::new();
    for (info, &value) in graph.inputs.iter().zip(&body.inputs) {
        inputs.extend(
            resolver
                .note_lack(ValueInfo::read(info))?
                .map(|info| (info, value)),
        );
    }
    let mut outputs = Vec::new();
    for info in &graph.outputs {
        outputs.extend(resolver.note_lack(ValueInfo::read(info))?);
    }
    if !resolver.lacking.is_empty() {
        let lacking = Vec::from_iter(resolver.lacking).join("; ");
        return Err(Error::unsupported(format_args!(
            "the model needs what tremula lacks: {lacking}"
        )));
    }
    let constants = resolver.constants;
    for (info, _) in &inputs {
        ensure!(info.data_type.is_some(), "input {info} has no element type");
    }
    inputs.sort_by_key(|&(_, value)| constants[value].is_some());
    let required_inputs = inputs.partition_point(|&(_, value)| constants[value].is_none());
    let infos;
    (infos, body.inputs) = inputs.into_iter().unzip();
    Ok(Model {
        inputs: infos,
        required_inputs,
        outputs,
        body,
        constants,
        constant_names: resolver.constant_names,
    })
}

struct Resolver<'a> {
    folder: Option<&'a Folder>,
    functions: FxHashMap<(&'a str, &'a str, &'a str), &'a proto::Function>,
    constants: Vec<Option<Array>>,
    constant_names: FxHashMap<ValueId, String>,
    lacking: BTreeSet<String>,
    nodes_seen: usize,
}

/// What a node's meaning depends on besides its own message.
#[derive(Clone, Copy)]
struct Context<'a, 'call> {
    opsets: &'a [proto::Opset],
    /// The attributes of the function being inlined, by name.
    arguments: &'call [(&'a str, &'a proto::Attribute)],
    depth: usize,
}

/// The names of one graph or function. `None` is an argument that the caller left out.
struct Scope<'a, 'outer> {
    names: FxHashMap<&'a str, Option<ValueId>>,
    outer: Option<&'outer Scope<'a, 'outer>>,
}

impl Scope<'_, '_> {
    fn find(&self, name: &str) -> Result<Option<ValueId>> {
        match (self.names.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(&value), _) => Ok(value),
            (None, Some(outer)) => outer.find(name),
            (None, None) => Err(Error::invalid(format_args!(
                "nothing in the model defines {name:?}"
            ))),
        }
    }

    fn find_all(&self, names: &[String]) -> Result<Vec<Option<ValueId>>> {
        names.iter().map(|name| self.find(name)).collect()
    }

    fn require(&self, name: &str) -> Result<ValueId> {
        self.find(name)?
            .ok_or_else(|| Error::invalid(format_args!("output {name:?} has no value")))
    }
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

impl<'a> Resolver<'a> {
    /// Lets loading go on past what is merely unsupported, so that the refusal lists it all.
    fn note_lack<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.lacking.insert(error.to_string());
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn new_value(&mut self) -> ValueId {
        self.constants.push(None);
        self.constants.len() - 1
    }

    fn define(&mut self, name: &'a str, scope: &mut Scope<'a, '_>) -> Result<ValueId> {
        let value = self.new_value();
        ensure!(
            scope.names.insert(name, Some(value)).is_none(),
            "the model defines {name:?} twice"
        );
        Ok(value)
    }

    fn array(&mut self, tensor: &proto::Tensor) -> Result<Option<Array>> {
        let array = weights::read(tensor, self.folder);
        self.note_lack(array)
            .map_err(|error| error.context(format_args!("tensor {:?}", tensor.name)))
    }

    fn graph(
        &mut self,
        graph: &'a proto::Graph,
        outer: Option<&Scope<'a, '_>>,
        context: Context<'a, '_>,
    ) -> Result<Body> {
        let mut scope = Scope {
            names: FxHashMap::default(),
            outer,
        };
        let inputs = graph
            .inputs
            .iter()
            .map(|input| self.define(&input.name, &mut scope))
            .collect::<Result<_>>()?;
        for tensor in &graph.initializers {
            let value = match scope.names.get(&*tensor.name) {
                Some(&Some(input)) => input,
                _ => self.define(&tensor.name, &mut scope)?,
            };
            self.constants[value] = self.array(tensor)?;
            self.constant_names.insert(value, tensor.name.clone());
        }
        if !graph.sparse_initializers.is_empty() {
            return Err(Error::unsupported(
                "the model needs what tremula lacks: sparse tensors",
            ));
        }
        let mut nodes = Vec::new();
        self.nodes(&graph.nodes, &mut scope, context, &mut nodes)?;
        let outputs: Vec<_> = graph
            .outputs
            .iter()
            .map(|output| scope.require(&output.name))
            .collect::<Result<_>>()?;
        Ok(Body {
            inputs,
            nodes: order::sorted(nodes, &outputs)?,
            outputs,
        })
    }

    fn nodes(
        &mut self,
        nodes: &'a [proto::Node],
        scope: &mut Scope<'a, '_>,
        context: Context<'a, '_>,
        resolved: &mut Vec<Node>,
    ) -> Result<()> {
        limits::check(
            "levels of subgraphs and functions",
            context.depth,
            MAX_NESTING,
        )?;
        self.nodes_seen += nodes.len();
        limits::check("nodes", self.nodes_seen, MAX_NODES)?;
        for name in nodes
            .iter()
            .flat_map(|node| &node.outputs)
            .filter(|name| !name.is_empty())
        {
            self.define(name, scope)?;
        }
        let context = Context {
            depth: context.depth + 1,
            ..context
        };
        for node in nodes {
            let argument = |attribute: &'a proto::Attribute| {
                let referred = context
                    .arguments
                    .iter()
                    .find(|(name, _)| *name == attribute.refers_to)
                    .map(|&(_, value)| value);
                Some((
                    &*attribute.name,
                    if attribute.refers_to.is_empty() {
                        attribute
                    } else {
                        referred?
                    },
                ))
            };
            let attributes: Vec<_> = node.attributes.iter().filter_map(argument).collect();
            match self
                .functions
                .get(&(domain(&node.domain), &*node.op_type, &*node.overload))
            {
                Some(&function) => {
                    self.inline(function, node, attributes, scope, context, resolved)?
                }
                None => resolved.extend(self.node(node, &attributes, scope, context)?),
            }
        }
        Ok(())
    }

    fn node(
        &mut self,
        node: &'a proto::Node,
        given: &[(&str, &'a proto::Attribute)],
        scope: &Scope<'a, '_>,
        context: Context<'a, '_>,
    ) -> Result<Option<Node>> {
        let mut attributes = Vec::new();
        for &(name, attribute) in given {
            attributes.extend(
                self.attribute(attribute, scope, context)?
                    .map(|value| (name.to_owned(), value)),
            );
        }
        let domain = domain(&node.domain);
        let opset = context
            .opsets
            .iter()
            .rfind(|opset| self::domain(&opset.domain) == domain)
            .map(|opset| opset.version);
        let found = ops::find(domain, &node.op_type, opset);
        let Some(operator) = self.note_lack(found)? else {
            return Ok(None);
        };
        let name = [&node.name]
            .into_iter()
            .chain(&node.outputs)
            .find(|name| !name.is_empty());
        let node = Node {
            operator,
            opset: opset.unwrap_or_default(),
            name: name.cloned().unwrap_or_default(),
            inputs: scope.find_all(&node.inputs)?,
            outputs: scope.find_all(&node.outputs)?,
            attributes,
        };
        self.lacking
            .extend(ops::lacking_types(&node).map(|lack| lack.to_string()));
        Ok(Some(node))
    }

    fn attribute(
        &mut self,
        attribute: &'a proto::Attribute,
        scope: &Scope<'a, '_>,
        context: Context<'a, '_>,
    ) -> Result<Option<Attribute>> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        Ok(Some(
            match (attribute.kind, &attribute.tensor, &attribute.graph) {
                (1, ..) => Attribute::Floats(vec![attribute.float]),
                (2, ..) => Attribute::Ints(vec![attribute.int]),
                (3, ..) => Attribute::Texts(vec![text(&attribute.text)]),
                (4, Some(tensor), _) => return Ok(self.array(tensor)?.map(Attribute::Array)),
                (5, _, Some(graph)) => Attribute::Body(self.graph(graph, Some(scope), context)?),
                (6, ..) => Attribute::Floats(attribute.floats.clone()),
                (7, ..) => Attribute::Ints(attribute.ints.clone()),
                (8, ..) => Attribute::Texts(attribute.texts.iter().map(text).collect()),
                // The type of an empty optional, which nothing needs.
                (13, ..) => return Ok(None),
                _ => {
                    self.lacking
                        .insert(format!("the kind of attribute {:?}", attribute.name));
                    return Ok(None);
                }
            },
        ))
    }

    fn inline(
        &mut self,
        function: &'a proto::Function,
        call: &'a proto::Node,
        mut arguments: Vec<(&'a str, &'a proto::Attribute)>,
        caller: &Scope<'a, '_>,
        context: Context<'a, '_>,
        resolved: &mut Vec<Node>,
    ) -> Result<()> {
        let fits = call.inputs.len() <= function.inputs.len()
            && call.outputs.len() <= function.outputs.len();
        ensure!(
            fits,
            "function {:?} is called with too many inputs or outputs",
            function.name
        );
        arguments.extend(
            function
                .defaults
                .iter()
                .map(|default| (&*default.name, default)),
        );
        let inputs = caller
            .find_all(&call.inputs)?
            .into_iter()
            .chain(std::iter::repeat(None));
        let mut scope = Scope {
            names: function
                .inputs
                .iter()
                .map(String::as_str)
                .zip(inputs)
                .collect(),
            outer: None,
        };
        let opsets = if function.opsets.is_empty() {
            context.opsets
        } else {
            &function.opsets
        };
        self.nodes(
            &function.nodes,
            &mut scope,
            Context {
                opsets,
                arguments: &arguments,
                ..context
            },
            resolved,
        )?;
        for (inner, output) in function.outputs.iter().zip(&call.outputs) {
            resolved.push(Node {
                operator: Operator::identity(),
                opset: ops::NEWEST_OPSET,
                name: output.clone(),
                inputs: vec![scope.find(inner)?],
                outputs: vec![caller.find(output)?],
                attributes: Vec::new(),
            });
        }
        Ok(())
    }
}
