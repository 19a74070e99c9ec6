import { element } from "./element.js";

const api = await (await fetch("openapi.json")).json();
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

function section(path, method, { description, parameters, requestBody, responses, "x-example": example }) {
  const query = parameters && {
    properties: Object.fromEntries(parameters.map((each) => [each.name, each.schema])),
    required: parameters.filter((each) => each.required).map((each) => each.name),
  };
  const parts = [["Query", query], ["Body, with Content-Type: application/json", bodyOf(requestBody)], ["Reply", bodyOf(responses[200])]];
  return element("section", { className: "card" },
    element("h2", {}, element("code", {}, `${method.toUpperCase()} ${path}`)),
    element("p", {}, description),
    example && element("pre", {}, element("code", {}, example)),
    ...parts.flatMap(([caption, schema]) => (schema ? tables(caption, schema) : [])));
}

document.getElementById("routes").append(...Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => section(path, method, operation))));
