// Every route of the OpenAPI description, with its examples as commands for this very address.
import { get, getHealth, queryText, useKey } from "./api.js";
import { byId, element, fill } from "./element.js";

let api;
const resolved = (schema) => (schema.$ref ? api.components.schemas[schema.$ref.split("/").pop()] : schema);
const choices = (schema) => (schema.anyOf ?? [schema]).map(resolved).filter((each) => each.type !== "null");
const bodyOf = (part) => part?.content["application/json"]?.schema;

function typeOf(schema) {
  return choices(schema).map((each) => {
    if (each.enum) return each.enum.join(" | ");
    if (each.items) return `list${each.maxItems ? ` of up to ${each.maxItems}` : ""}`;
    if (each.maximum) return `${each.minimum} to ${each.maximum}`;
    return each.maxLength ? `${each.type} of up to ${each.maxLength} characters` : each.type;
  }).join(" or ");
}

function rows({ properties = {}, required = [] }, prefix = "") {
  return Object.entries(properties).flatMap(([name, field]) => {
    const usual = required.includes(name) ? "required" : field.default != null && `default ${JSON.stringify(field.default)}`;
    const inner = choices(field).flatMap((each) => (each.items ? choices(each.items) : []));
    const row = element("tr", {},
      element("td", {}, element("code", {}, prefix + name)),
      element("td", { className: "quiet" }, [typeOf(field), usual].filter(Boolean).join(", ")),
      element("td", {}, field.description));
    return [row, ...inner.flatMap((entry) => rows(entry, `${prefix}${name}[].`))];
  });
}

function tables(caption, schema) {
  return choices(schema).map((each, number) =>
    element("table", {}, element("caption", {}, number ? `${caption} (another form)` : caption), ...rows(each)));
}

const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function command(path, method, fields, hasKey) {
  const address = new URL(`.${path}${method === "get" ? queryText(fields) : ""}`, location).href;
  const words = ["curl", shellQuoted(address)];
  if (hasKey) words.push('-H "Authorization: Bearer $ENSUE_API_KEY"');
  if (method === "post") words.push("-H 'Content-Type: application/json' -d", shellQuoted(JSON.stringify(fields)));
  return words.join(" ");
}

function section(path, method, { description, parameters, requestBody, responses, "x-examples": queries }) {
  const hasKey = Boolean(api.components.securitySchemes);
  const examples = Object.entries(requestBody?.content["application/json"].examples ?? queries ?? {});
  const query = parameters && {
    properties: Object.fromEntries(parameters.map((each) => [each.name, each.schema])),
    required: parameters.filter((each) => each.required).map((each) => each.name),
  };
  const parts = [["Query", query], ["Body, with Content-Type: application/json", bodyOf(requestBody)], ["Reply", bodyOf(responses[200])]];
  return element("section", { className: "card" },
    element("h2", {}, element("code", {}, `${method.toUpperCase()} ${path}`)),
    element("p", {}, description),
    ...examples.map(([name, { value }]) => element("figure", {},
      element("figcaption", { className: "quiet" }, name),
      element("pre", {}, element("code", {}, command(path, method, value, hasKey))))),
    ...parts.flatMap(([caption, schema]) => (schema ? tables(caption, schema) : [])));
}

async function draw() {
  try {
    api = await get("openapi.json", {});
    fill("routes", ...Object.entries(api.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => section(path, method, operation))));
    await getHealth();
    fill("problem");
    if (!byId("unlock").hidden) byId("routes").focus();
    byId("unlock").hidden = true;
  } catch (error) {
    byId("unlock").hidden = !error.needsKey;
    fill("problem", error.needsKey ? byId("key").value && "That is not the key." : error.message);
  }
}

byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  useKey(byId("key").value);
  draw();
};
draw();
