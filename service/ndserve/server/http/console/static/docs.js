// Starts Swagger UI on /docs.

/** @type {(options: object) => void} */
const startSwagger = Reflect.get(window, "SwaggerUIBundle");

const spec = await (await fetch("openapi.json")).json();
// Behind a proxy, only the browser knows the prefix that calls must carry.
spec.servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];

startSwagger({
  spec,
  dom_id: "#swagger-ui",
  deepLinking: true,
  // It would otherwise send the schema's address to an online validator.
  validatorUrl: null,
});

// This marks the file as a module, which may use `await` as above.
export {};
