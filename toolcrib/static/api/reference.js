const main = document.getElementById("reference");
// Without `validatorUrl: null` the page would send the document's address to a public validator.
SwaggerUIBundle({ domNode: main, url: main.dataset.schema, deepLinking: true, validatorUrl: null });
