openapi: 3.0.3
info: {title: Shop, version: "1"}
servers: [{url: "http://127.0.0.1:{port}", variables: {port: {default: "8010"}}}]
paths:
  /orders:
    post:
      operationId: createOrder
      summary: Place an order
      requestBody: {$ref: "#/components/requestBodies/Order"}
  /orders/{id}:
    parameters: [$ref: "#/components/parameters/Id"]
    get:
      parameters:
        - {name: id, in: query, schema: {type: integer}}
        - {name: tags, in: query, schema: {type: array, items: {type: string, enum: [x, y]}}}
        - {name: fields, in: query, explode: false, schema: {type: array}}
        - {name: filter, in: query, style: deepObject, schema: {type: object}}
        - {name: X-Trace, in: header, schema: {type: string}}
  /orders/{id}/tags:
    put:
      operationId: putTags
      parameters: [$ref: "#/components/parameters/Id"]
      requestBody: {required: true, content: {application/json: {schema: {type: array, items: {type: string}}}}}
  /orders/{id}/cancel:
    post: {operationId: cancel, parameters: [$ref: "#/components/parameters/Id"]}
  /session:
    post:
      operationId: sign in
      requestBody:
        content: {application/x-www-form-urlencoded: {schema: {type: object, properties: {user: {type: string}}}}}
  /scans:
    post:
      operationId: upload
      requestBody:
        content: {multipart/form-data: {schema: {type: object, properties: {scan: {type: string, format: binary}}}}}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
  requestBodies:
    Order: {content: {application/xml: {}, application/json: {schema: {$ref: "#/components/schemas/Order"}}}}
  schemas:
    Order:
      type: object
      required: [id, customer]
      properties:
        id: {type: string, readOnly: true}
        customer: {$ref: "#/components/schemas/Customer"}
        kit: {$ref: "#/components/schemas/Part"}
        note: {type: string, nullable: true}
        total: {type: number, minimum: 0, exclusiveMinimum: true}
    Customer: {type: object, properties: {address: {$ref: "#/components/schemas/Address"}}}
    Address: {type: object, properties: {zip: {$ref: "#/components/schemas/Zip"}}}
    Zip: {type: string}
    Part:
      type: object
      properties: {sku: {type: string}, parts: {type: array, items: {$ref: "#/components/schemas/Part"}}}
