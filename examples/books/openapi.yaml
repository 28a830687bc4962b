openapi: 3.1.0
info:
  title: Library catalogue
  version: "1"
servers:
  - url: ${URL}
security:
  - key: []
paths:
  /books:
    get:
      operationId: search
      summary: Search the catalogue for books
      parameters:
        - name: q
          in: query
          required: true
          description: Words from the title or the author's name.
          schema: {type: string}
      responses:
        "200": {description: The books that match.}
  /books/{id}:
    delete:
      operationId: withdraw
      summary: Withdraw a book from the catalogue
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
      responses:
        "204": {description: The book is withdrawn.}
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Api-Key}
