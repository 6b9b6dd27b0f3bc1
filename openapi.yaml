openapi: 3.1.0
info:
  title: idemtoken
  version: 0.5.0
  description: |-
    Lets any backend run an operation once.

    **Only a 200 from consume or claim means "do the work".** That reply is the **grant**. A duplicate never gets a 2xx.

    A **token** is issued when a page is rendered. A **key** is an idempotency key that the caller chooses. Once granted, both follow the same rules.

    Store a form's order under the form's first token, in a UNIQUE column, and commit that row before you charge. After a 409 or a 410,
    look for the order there. If there is none, show the form again with a new token.

    A 4xx changes nothing. After a 5xx or a timeout the outcome is unknown: repeat the call with the same `attempt`.
    `null` is the same as leaving a field out. Replies will gain fields and codes, so ignore those that you do not know.
    A caller's `X-Request-Id` comes back on the reply. An unknown route gets 404 `not_found`, and a wrong method 405 `method_not_allowed`.
servers:
- url: .
security:
- {}
- apiKey: []
- apiKeyHeader: []
paths:
  /tokens:
    post:
      tags:
      - tokens
      summary: Issue a token
      description: Call it when a page is rendered, and put the token in the form.
      operationId: issue_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/IssueToken'
            example:
              scope: checkout
              subject: '42'
              ttl_seconds: 1800
              max_live: 32
        required: false
      responses:
        '201':
          description: The new token.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Issued'
              example:
                token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
                expires_at: 2027-01-15T08:00:00.000Z
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /tokens/consume:
    post:
      tags:
      - tokens
      summary: Consume a token
      description: Trades the live token for a grant, in one atomic step. Do the work only on a 200.
      operationId: consume_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ConsumeToken'
            example:
              scope: checkout
              subject: '42'
              token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
              fingerprint:
                sku: mug
                quantity: 2
              lease_seconds: 60
              wait_ms: 2000
        required: true
      responses:
        '200':
          description: Do the work.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Granted'
              example:
                state: granted
                attempt: 5d0b…
                fence: 1
                takeover: false
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: |-
            `already_granted`: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.

            `already_completed`: The work is done. Do not do it again; show `result`, or look for the order in your own table.

            `cancelled`: This was cancelled. Do not do the work; start over with a new token or key.

            `not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                already_granted:
                  value:
                    status: 409
                    title: Conflict
                    code: already_granted
                    detail: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.
                    granted_at: 2027-01-15T08:00:00.000Z
                already_completed:
                  value:
                    status: 409
                    title: Conflict
                    code: already_completed
                    detail: The work is done. Do not do it again; show `result`, or look for the order in your own table.
                    result:
                      order_id: 1001
                cancelled:
                  value:
                    status: 409
                    title: Conflict
                    code: cancelled
                    detail: This was cancelled. Do not do the work; start over with a new token or key.
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
        '410':
          description: '`token_invalid`: The token is unknown, expired, replaced, or for another scope or subject. Do not do the work. Look for the order in your own table. If there is none, show the form again with a new token, and still store its order under the form''s first token.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                token_invalid:
                  value:
                    status: 410
                    title: Gone
                    code: token_invalid
                    detail: The token is unknown, expired, replaced, or for another scope or subject. Do not do the work. Look for the order in your own table. If there is none, show the form again with a new token, and still store its order under the form's first token.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '422':
          description: '`fingerprint_mismatch`: This token or key was used for a different request. Do not do the work; a new request needs a new one.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                fingerprint_mismatch:
                  value:
                    status: 422
                    title: Unprocessable Entity
                    code: fingerprint_mismatch
                    detail: This token or key was used for a different request. Do not do the work; a new request needs a new one.
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /tokens/complete:
    post:
      tags:
      - tokens
      summary: The work is done
      description: Keeps the result for duplicates. On a repeat, the first result stays.
      operationId: complete_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CompleteToken'
            example:
              scope: checkout
              subject: '42'
              token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
              attempt: 5d0b…
              result:
                order_id: 1001
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: completed
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: '`not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /tokens/release:
    post:
      tags:
      - tokens
      summary: The work failed and left no effect
      description: Allows another attempt. The one that released is not granted again.
      operationId: release_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ReleaseToken'
            example:
              scope: checkout
              subject: '42'
              token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
              attempt: 5d0b…
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: released
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: |-
            `not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.

            `already_completed`: The work is done. Do not do it again; show `result`, or look for the order in your own table.
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
                already_completed:
                  value:
                    status: 409
                    title: Conflict
                    code: already_completed
                    detail: The work is done. Do not do it again; show `result`, or look for the order in your own table.
                    result:
                      order_id: 1001
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /tokens/cancel:
    post:
      tags:
      - tokens
      summary: Make sure that the work does not start
      description: A 200 means that no effect remains, and that none will start while the record is kept.
      operationId: cancel_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CancelToken'
            example:
              scope: checkout
              subject: '42'
              token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: cancelled
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: |-
            `already_granted`: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.

            `already_completed`: The work is done. Do not do it again; show `result`, or look for the order in your own table.
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                already_granted:
                  value:
                    status: 409
                    title: Conflict
                    code: already_granted
                    detail: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.
                    granted_at: 2027-01-15T08:00:00.000Z
                already_completed:
                  value:
                    status: 409
                    title: Conflict
                    code: already_completed
                    detail: The work is done. Do not do it again; show `result`, or look for the order in your own table.
                    result:
                      order_id: 1001
        '410':
          description: '`token_invalid`: The token is unknown, expired, replaced, or for another scope or subject. Do not do the work. Look for the order in your own table. If there is none, show the form again with a new token, and still store its order under the form''s first token.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                token_invalid:
                  value:
                    status: 410
                    title: Gone
                    code: token_invalid
                    detail: The token is unknown, expired, replaced, or for another scope or subject. Do not do the work. Look for the order in your own table. If there is none, show the form again with a new token, and still store its order under the form's first token.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /tokens/status:
    post:
      tags:
      - tokens
      summary: Ask what happened
      description: Changes nothing, and is never a grant.
      operationId: status_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/StatusToken'
            example:
              scope: checkout
              subject: '42'
              token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
        required: true
      responses:
        '200':
          description: What the store has.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Status'
              example:
                state: completed
                attempt: 5d0b…
                fence: 1
                result:
                  order_id: 1001
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /keys/claim:
    post:
      tags:
      - keys
      summary: Claim a key
      description: Grants the key to the first attempt that claims it. Do the work only on a 200.
      operationId: claim_key
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ClaimKey'
            example:
              scope: checkout
              subject: '42'
              key: order-20417
              fingerprint:
                sku: mug
                quantity: 2
              lease_seconds: 60
              wait_ms: 2000
        required: true
      responses:
        '200':
          description: Do the work.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Granted'
              example:
                state: granted
                attempt: 5d0b…
                fence: 1
                takeover: false
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: |-
            `already_granted`: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.

            `already_completed`: The work is done. Do not do it again; show `result`, or look for the order in your own table.

            `cancelled`: This was cancelled. Do not do the work; start over with a new token or key.

            `not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                already_granted:
                  value:
                    status: 409
                    title: Conflict
                    code: already_granted
                    detail: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.
                    granted_at: 2027-01-15T08:00:00.000Z
                already_completed:
                  value:
                    status: 409
                    title: Conflict
                    code: already_completed
                    detail: The work is done. Do not do it again; show `result`, or look for the order in your own table.
                    result:
                      order_id: 1001
                cancelled:
                  value:
                    status: 409
                    title: Conflict
                    code: cancelled
                    detail: This was cancelled. Do not do the work; start over with a new token or key.
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
        '410':
          description: '`key_forgotten`: The store may have lost records since `first_sent_at`, so the work may have been done. Do not do it now. Look for the order in your own table. To go on without one, claim again with `recover_after_seconds`, the longest that your work can take. That long after the loss, one claim gets a 200, and must look for the order first.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                key_forgotten:
                  value:
                    status: 410
                    title: Gone
                    code: key_forgotten
                    detail: The store may have lost records since `first_sent_at`, so the work may have been done. Do not do it now. Look for the order in your own table. To go on without one, claim again with `recover_after_seconds`, the longest that your work can take. That long after the loss, one claim gets a 200, and must look for the order first.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '422':
          description: '`fingerprint_mismatch`: This token or key was used for a different request. Do not do the work; a new request needs a new one.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                fingerprint_mismatch:
                  value:
                    status: 422
                    title: Unprocessable Entity
                    code: fingerprint_mismatch
                    detail: This token or key was used for a different request. Do not do the work; a new request needs a new one.
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /keys/complete:
    post:
      tags:
      - keys
      summary: The work is done
      description: Keeps the result for duplicates. On a repeat, the first result stays.
      operationId: complete_key
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CompleteKey'
            example:
              scope: checkout
              subject: '42'
              key: order-20417
              attempt: 5d0b…
              result:
                order_id: 1001
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: completed
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: '`not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /keys/release:
    post:
      tags:
      - keys
      summary: The work failed and left no effect
      description: Allows another attempt. The one that released is not granted again.
      operationId: release_key
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ReleaseKey'
            example:
              scope: checkout
              subject: '42'
              key: order-20417
              attempt: 5d0b…
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: released
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: |-
            `not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.

            `already_completed`: The work is done. Do not do it again; show `result`, or look for the order in your own table.
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
                already_completed:
                  value:
                    status: 409
                    title: Conflict
                    code: already_completed
                    detail: The work is done. Do not do it again; show `result`, or look for the order in your own table.
                    result:
                      order_id: 1001
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /keys/cancel:
    post:
      tags:
      - keys
      summary: Make sure that the work does not start
      description: A 200 means that no effect remains, and that none will start while the record is kept.
      operationId: cancel_key
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CancelKey'
            example:
              scope: checkout
              subject: '42'
              key: order-20417
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: cancelled
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: |-
            `already_granted`: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.

            `already_completed`: The work is done. Do not do it again; show `result`, or look for the order in your own table.
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                already_granted:
                  value:
                    status: 409
                    title: Conflict
                    code: already_granted
                    detail: Another request is doing this work, or has done it. Do not do it. Look for the order in your own table; if there is none, try again later. `wait_ms` waits for the first result.
                    granted_at: 2027-01-15T08:00:00.000Z
                already_completed:
                  value:
                    status: 409
                    title: Conflict
                    code: already_completed
                    detail: The work is done. Do not do it again; show `result`, or look for the order in your own table.
                    result:
                      order_id: 1001
        '410':
          description: '`key_forgotten`: The store may have lost records since `first_sent_at`, so the work may have been done. Do not do it now. Look for the order in your own table. To go on without one, claim again with `recover_after_seconds`, the longest that your work can take. That long after the loss, one claim gets a 200, and must look for the order first.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                key_forgotten:
                  value:
                    status: 410
                    title: Gone
                    code: key_forgotten
                    detail: The store may have lost records since `first_sent_at`, so the work may have been done. Do not do it now. Look for the order in your own table. To go on without one, claim again with `recover_after_seconds`, the longest that your work can take. That long after the loss, one claim gets a 200, and must look for the order first.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /keys/status:
    post:
      tags:
      - keys
      summary: Ask what happened
      description: Changes nothing, and is never a grant.
      operationId: status_key
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/StatusKey'
            example:
              scope: checkout
              subject: '42'
              key: order-20417
        required: true
      responses:
        '200':
          description: What the store has.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Status'
              example:
                state: completed
                attempt: 5d0b…
                fence: 1
                result:
                  order_id: 1001
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /tokens/override:
    post:
      tags:
      - tokens
      summary: Correct a completed record
      description: Needs the role `admin`. `attempt` must be the one that completed it. Each use is logged.
      operationId: override_token
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/OverrideToken'
            example:
              scope: checkout
              subject: '42'
              token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
              attempt: 5d0b…
              state: completed
              result:
                order_id: 1001
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: completed
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: '`not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /keys/override:
    post:
      tags:
      - keys
      summary: Correct a completed record
      description: Needs the role `admin`. `attempt` must be the one that completed it. Each use is logged.
      operationId: override_key
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/OverrideKey'
            example:
              scope: checkout
              subject: '42'
              key: order-20417
              attempt: 5d0b…
              state: completed
              result:
                order_id: 1001
        required: true
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: completed
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '409':
          description: '`not_holder`: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.'
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/Problem'
              examples:
                not_holder:
                  value:
                    status: 409
                    title: Conflict
                    code: not_holder
                    detail: This `attempt` does not hold this token or key. Stop, and ask for the status to learn what happened.
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /grants/list:
    post:
      tags:
      - grants
      summary: List the open grants
      description: |-
        Needs the role `admin`. Gives the tenant's grants that are neither completed nor released, if their caller sent
        its own `attempt` or a lease.
      operationId: list_grants
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ListGrants'
            example:
              scope: checkout
              subject: '42'
              older_than_seconds: 900
              limit: 100
        required: false
      responses:
        '200':
          description: One page.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/OpenGrants'
              example:
                grants: []
        '400':
          $ref: '#/components/responses/invalid_request'
        '401':
          $ref: '#/components/responses/unauthorized'
        '403':
          $ref: '#/components/responses/forbidden'
        '404':
          $ref: '#/components/responses/not_found'
        '405':
          $ref: '#/components/responses/method_not_allowed'
        '408':
          $ref: '#/components/responses/request_timeout'
        '413':
          $ref: '#/components/responses/too_large'
        '415':
          $ref: '#/components/responses/unsupported_media_type'
        '500':
          $ref: '#/components/responses/internal'
        '503':
          $ref: '#/components/responses/store_unavailable'
  /healthz:
    get:
      tags:
      - operations
      summary: The process lives
      operationId: healthz
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: alive
      security: []
  /readyz:
    get:
      tags:
      - operations
      summary: The store takes writes
      operationId: readyz
      responses:
        '200':
          description: The call has reached this state.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Done'
              example:
                state: ready
        '503':
          $ref: '#/components/responses/store_unavailable'
      security: []
  /metrics:
    get:
      tags:
      - operations
      summary: Prometheus metrics
      operationId: metrics
      responses:
        '200':
          description: The metrics, as OpenMetrics text.
      security: []
components:
  securitySchemes:
    apiKey:
      type: http
      scheme: bearer
      description: Needed once auth.clients is set.
    apiKeyHeader:
      type: apiKey
      in: header
      name: X-API-Key
      description: The same key, where a proxy's own login takes the Authorization header.
  responses:
    invalid_request:
      description: |-
        `invalid_request`: Correct the field that is named here, and send the call again.

        `first_sent_at_required`: Send `first_sent_at`: a time no later than this key's first try, which must be the same with every try. Or use a durable store; `idemtoken check` says what this one lacks. Or set store.allow_key_loss = true, and accept that a key can be granted twice.

        `caller_left`: The connection's sending half was closed, so the call was dropped, and has changed nothing. Send it again, and keep the connection open until the reply has come.
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            invalid_request:
              value:
                status: 400
                title: Bad Request
                code: invalid_request
                detail: The body has a missing field `token`.
            first_sent_at_required:
              value:
                status: 400
                title: Bad Request
                code: first_sent_at_required
                detail: 'The store can lose writes: it has appendonly off. So it cannot tell a new key from a lost one. Send `first_sent_at`: a time no later than this key''s first try, which must be the same with every try. Or use a durable store; `idemtoken check` says what this one lacks. Or set store.allow_key_loss = true, and accept that a key can be granted twice.'
            caller_left:
              value:
                status: 400
                title: Bad Request
                code: caller_left
                detail: The connection's sending half was closed, so the call was dropped, and has changed nothing. Send it again, and keep the connection open until the reply has come.
    unauthorized:
      description: '`unauthorized`: Send a valid API key as `Authorization: Bearer KEY`.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            unauthorized:
              value:
                status: 401
                title: Unauthorized
                code: unauthorized
                detail: 'Send a valid API key as `Authorization: Bearer KEY`.'
    not_found:
      description: '`not_found`: There is no such route. Check the base URL; /docs lists the routes.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            not_found:
              value:
                status: 404
                title: Not Found
                code: not_found
                detail: There is no such route. Check the base URL; /docs lists the routes.
    method_not_allowed:
      description: '`method_not_allowed`: Use a method from the Allow header.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            method_not_allowed:
              value:
                status: 405
                title: Method Not Allowed
                code: method_not_allowed
                detail: Use a method from the Allow header.
    request_timeout:
      description: '`request_timeout`: The request did not arrive in time, and nothing changed. Send it again.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            request_timeout:
              value:
                status: 408
                title: Request Timeout
                code: request_timeout
                detail: The request did not arrive in time, and nothing changed. Send it again.
    too_large:
      description: '`too_large`: The body is over the limit. Send less; to complete, send a smaller result.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            too_large:
              value:
                status: 413
                title: Payload Too Large
                code: too_large
                detail: The body is over the limit. Send less; to complete, send a smaller result.
    unsupported_media_type:
      description: '`unsupported_media_type`: Send the body as JSON, with `Content-Type: application/json`.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            unsupported_media_type:
              value:
                status: 415
                title: Unsupported Media Type
                code: unsupported_media_type
                detail: 'Send the body as JSON, with `Content-Type: application/json`.'
    internal:
      description: '`internal`: The service failed, and the outcome is unknown. Repeat the call with the same attempt.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            internal:
              value:
                status: 500
                title: Internal Server Error
                code: internal
                detail: The service failed, and the outcome is unknown. Repeat the call with the same attempt.
      headers:
        Retry-After:
          description: Seconds to wait.
          schema:
            type: integer
    store_unavailable:
      description: |-
        `store_unavailable`: The store gave no sure answer, so the outcome is unknown. Do not do the work yet; repeat the call with the same attempt.

        `overloaded`: This instance cannot take the call now, and the outcome is unknown. Repeat it shortly with the same attempt.

        `keys_paused`: The store may have lost records, and cannot tell a new key without `first_sent_at` from a lost one. Nothing has changed. Do not do the work yet; keep the order, and repeat the call later. An operator ends the pause with `idemtoken resume`.
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            store_unavailable:
              value:
                status: 503
                title: Service Unavailable
                code: store_unavailable
                detail: The store gave no sure answer, so the outcome is unknown. Do not do the work yet; repeat the call with the same attempt.
            overloaded:
              value:
                status: 503
                title: Service Unavailable
                code: overloaded
                detail: This instance cannot take the call now, and the outcome is unknown. Repeat it shortly with the same attempt.
            keys_paused:
              value:
                status: 503
                title: Service Unavailable
                code: keys_paused
                detail: The store may have lost records, and cannot tell a new key without `first_sent_at` from a lost one. Nothing has changed. Do not do the work yet; keep the order, and repeat the call later. An operator ends the pause with `idemtoken resume`.
      headers:
        Retry-After:
          description: Seconds to wait.
          schema:
            type: integer
    forbidden:
      description: '`forbidden`: This API key''s role does not allow this route. An `issuer` may only call POST /tokens.'
      content:
        application/problem+json:
          schema:
            $ref: '#/components/schemas/Problem'
          examples:
            forbidden:
              value:
                status: 403
                title: Forbidden
                code: forbidden
                detail: This API key's role does not allow this route. An `issuer` may only call POST /tokens.
  schemas:
    CancelKey:
      type: object
      required:
      - scope
      - subject
      - key
      properties:
        scope:
          type: string
          description: The operation, such as `checkout`.
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        key:
          type:
          - string
          - integer
          description: |-
            The caller's own serial number or `Idempotency-Key`. It is compared exactly. A missing value as a program prints it,
            such as `undefined`, is refused, and so is an id that a float has rounded.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        first_sent_at:
          type:
          - string
          - number
          - 'null'
          format: date-time
          description: |-
            A time no later than the operation's first try, such as when the cart was made. It comes from a server's clock, and is
            the same with every try. Send Unix seconds or milliseconds, or text with an offset or UTC. With it, a key that the
            store may have forgotten is never granted in silence. A store that can lose writes takes no new key without it.
            If it is up to 5 seconds ahead of the store's clock, the call waits for that.
      additionalProperties: false
    CancelToken:
      type: object
      required:
      - token
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: `default`.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        token:
          type: string
          description: As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.
      additionalProperties: false
    ClaimKey:
      type: object
      required:
      - scope
      - subject
      - key
      properties:
        scope:
          type: string
          description: The operation, such as `checkout`.
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        key:
          type:
          - string
          - integer
          description: |-
            The caller's own serial number or `Idempotency-Key`. It is compared exactly. A missing value as a program prints it,
            such as `undefined`, is refused, and so is an id that a float has rounded.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        attempt:
          type:
          - string
          - 'null'
          description: |-
            A fresh random id for one run of the work, such as a new UUID, made outside the retry loop. Never a counter, a
            constant, the token or the key. Resend it when a reply is lost, and the same grant comes back. If it is left out,
            the service makes one.
          minLength: 12
          maxLength: 128
        fingerprint:
          description: |-
            What the request asks for: any JSON, nested at most 128 deep. Only its hash is kept. Key order, spacing and
            escapes make no difference, and `1.0` equals `1`.
        lease_seconds:
          type:
          - integer
          - 'null'
          format: int64
          description: |-
            After this long without complete, release or a repeat of the call, another attempt may take over. Without it,
            nobody takes over.
          minimum: 1
          maximum: 86400
        wait_ms:
          type:
          - integer
          - 'null'
          format: int64
          description: 'While another attempt holds the grant, wait this long for it to end or lapse. Default: 0.'
          minimum: 0
          maximum: 30000
        first_sent_at:
          type:
          - string
          - number
          - 'null'
          format: date-time
          description: |-
            A time no later than the operation's first try, such as when the cart was made. It comes from a server's clock, and is
            the same with every try. Send Unix seconds or milliseconds, or text with an offset or UTC. With it, a key that the
            store may have forgotten is never granted in silence. A store that can lose writes takes no new key without it.
            If it is up to 5 seconds ahead of the store's clock, the call waits for that.
        recover_after_seconds:
          type:
          - integer
          - 'null'
          format: int64
          description: |-
            The longest that your work can take. If the store may have lost this key's record, the claim gets 409 until this
            long after the loss, and then one attempt is granted with `takeover`. It sets no lease, and needs `first_sent_at`.
            Send it only if you look for the order after a takeover.
          minimum: 1
          maximum: 86400
      additionalProperties: false
    CompleteKey:
      type: object
      required:
      - scope
      - subject
      - key
      - attempt
      properties:
        scope:
          type: string
          description: The operation, such as `checkout`.
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        key:
          type:
          - string
          - integer
          description: |-
            The caller's own serial number or `Idempotency-Key`. It is compared exactly. A missing value as a program prints it,
            such as `undefined`, is refused, and so is an id that a float has rounded.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        attempt:
          type: string
          description: The `attempt` in the grant's reply.
          minLength: 1
          maxLength: 128
        result:
          description: Any JSON. Duplicates get it back byte for byte.
      additionalProperties: false
    CompleteToken:
      type: object
      required:
      - token
      - attempt
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: `default`.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        token:
          type: string
          description: As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.
        attempt:
          type: string
          description: The `attempt` in the grant's reply.
          minLength: 1
          maxLength: 128
        result:
          description: Any JSON. Duplicates get it back byte for byte.
      additionalProperties: false
    ConsumeToken:
      type: object
      required:
      - token
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: `default`.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        token:
          type: string
          description: As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.
        attempt:
          type:
          - string
          - 'null'
          description: |-
            A fresh random id for one run of the work, such as a new UUID, made outside the retry loop. Never a counter, a
            constant, the token or the key. Resend it when a reply is lost, and the same grant comes back. If it is left out,
            the service makes one.
          minLength: 12
          maxLength: 128
        fingerprint:
          description: |-
            What the request asks for: any JSON, nested at most 128 deep. Only its hash is kept. Key order, spacing and
            escapes make no difference, and `1.0` equals `1`.
        lease_seconds:
          type:
          - integer
          - 'null'
          format: int64
          description: |-
            After this long without complete, release or a repeat of the call, another attempt may take over. Without it,
            nobody takes over.
          minimum: 1
          maximum: 86400
        wait_ms:
          type:
          - integer
          - 'null'
          format: int64
          description: 'While another attempt holds the grant, wait this long for it to end or lapse. Default: 0.'
          minimum: 0
          maximum: 30000
      additionalProperties: false
    Done:
      type: object
      description: The call has reached this state.
      required:
      - state
      properties:
        state:
          type: string
          description: The state that the call reached.
    Granted:
      type: object
      description: Do the work.
      required:
      - state
      - attempt
      - fence
      - takeover
      properties:
        state:
          type: string
          description: Always `granted`.
        attempt:
          type: string
          description: Send it with complete or release.
        fence:
          type: integer
          format: int64
          description: '1, then higher for each new holder: by one, or up to the time in milliseconds where the store may have lost holders.'
          minimum: 0
        takeover:
          type: boolean
          description: 'An earlier holder''s lease lapsed, or the key was forgotten. The work may have been done: look before you act.'
        reason:
          type: string
          description: 'With `takeover`: `forgotten` if the store may have lost the key''s record, so even completed work may be hidden.'
        lease_expires_at:
          type: string
          format: date-time
          description: When another attempt may take over. Absent without a lease.
        handle:
          type: string
          description: 'On PostgreSQL: pass it to `idemtoken.complete` inside the work''s own transaction. Opaque.'
      example:
        state: granted
        attempt: 5d0b…
        fence: 1
        takeover: false
    IssueToken:
      type: object
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: `default`.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        ttl_seconds:
          type:
          - integer
          - 'null'
          format: int64
          description: 'How long the token lives if it is not used. Default: 1800.'
          minimum: 1
          maximum: 604800
        max_live:
          type:
          - integer
          - 'null'
          format: int64
          description: 'Unused tokens kept for this scope and subject; the oldest go first. No cap without a subject. Default: 32.'
          minimum: 1
          maximum: 256
      additionalProperties: false
    Issued:
      type: object
      description: The new token.
      required:
      - token
      - expires_at
      properties:
        token:
          type: string
          description: 32 lower-case hex digits. Put it in the form.
        expires_at:
          type: string
          format: date-time
          description: When the token lapses if it is not used.
      example:
        token: 9f1c0a6e5b7d4c2e8a3f6b1d0e9c7a54
        expires_at: 2027-01-15T08:00:00.000Z
    ListGrants:
      type: object
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: every scope.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        older_than_seconds:
          type:
          - integer
          - 'null'
          format: int64
          description: 'Only grants that were made at least this long ago. Default: 0.'
          minimum: 0
          maximum: 4294967295
        limit:
          type:
          - integer
          - 'null'
          format: int64
          description: 'The most grants on one page. Default: 100.'
          minimum: 1
          maximum: 1000
        cursor:
          type:
          - string
          - 'null'
          description: The `next_cursor` of the page before. Send the same filters with it.
      additionalProperties: false
    OpenGrants:
      type: object
      description: One page.
      required:
      - grants
      properties:
        grants:
          type: array
          items:
            type: object
            required:
            - scope
            - attempt
            - fence
            - takeover
            - granted_at
            properties:
              scope:
                type: string
              subject:
                type:
                - string
                - 'null'
                description: Null for a token that was issued without one.
              token:
                type: string
                description: A grant has either this or `key`.
              key:
                type: string
              attempt:
                type: string
                description: The holder. Complete or release with this.
              fence:
                type: integer
                format: int64
                description: How many holders there have been.
                minimum: 0
              takeover:
                type: boolean
                description: Whether any holder was taken over.
              granted_at:
                type: string
                format: date-time
              lease_expires_at:
                type:
                - string
                - 'null'
                format: date-time
                description: Null without a lease.
          description: The oldest is first.
        next_cursor:
          type: string
          description: Present if there are more. Send it as `cursor`.
      example:
        grants: []
    OverrideKey:
      type: object
      required:
      - scope
      - subject
      - key
      - attempt
      - state
      properties:
        scope:
          type: string
          description: The operation, such as `checkout`.
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        key:
          type:
          - string
          - integer
          description: |-
            The caller's own serial number or `Idempotency-Key`. It is compared exactly. A missing value as a program prints it,
            such as `undefined`, is refused, and so is an id that a float has rounded.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        attempt:
          type: string
          description: The `attempt` in the grant's reply.
          minLength: 1
          maxLength: 128
        state:
          type: string
          description: '`completed` replaces the result, or erases it if none is sent. `released` lets the work run again.'
          enum:
          - completed
          - released
        result:
          description: Any JSON. Duplicates get it back byte for byte.
      additionalProperties: false
    OverrideToken:
      type: object
      required:
      - token
      - attempt
      - state
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: `default`.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        token:
          type: string
          description: As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.
        attempt:
          type: string
          description: The `attempt` in the grant's reply.
          minLength: 1
          maxLength: 128
        state:
          type: string
          description: '`completed` replaces the result, or erases it if none is sent. `released` lets the work run again.'
          enum:
          - completed
          - released
        result:
          description: Any JSON. Duplicates get it back byte for byte.
      additionalProperties: false
    Problem:
      type: object
      required:
      - status
      - title
      - code
      - detail
      properties:
        status:
          type: integer
          format: int32
          description: The HTTP status.
          minimum: 0
        title:
          type: string
          description: The HTTP status in words.
        code:
          type: string
          description: 'Stable: branch on this. Treat a code that you do not know by its status.'
        detail:
          type: string
          description: What to do next, for a person.
        reason:
          type: string
          description: |-
            With `token_invalid`: `void` if the store may have lost the token's use, so an order may be on its way.
            With `already_granted`: `forgotten` if no holder is known, but the store may have lost one.
            With `invalid_request`: `key` or `subject` if it is a missing value or a rounded id, and `first_sent_at` if that is ahead.
        result:
          description: 'With `already_completed`: the first result, byte for byte.'
        granted_at:
          type: string
          format: date-time
          description: 'With `already_granted`: when the holder was granted.'
        lease_expires_at:
          type: string
          format: date-time
          description: 'With `already_granted`: when the holder''s lease ends, if it has one. For a forgotten key: when a claim may take over.'
        attempt:
          type: string
          description: 'With 500 and 503, if the call sent no attempt: the one made for it. Repeat the call with this.'
    ReleaseKey:
      type: object
      required:
      - scope
      - subject
      - key
      - attempt
      properties:
        scope:
          type: string
          description: The operation, such as `checkout`.
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        key:
          type:
          - string
          - integer
          description: |-
            The caller's own serial number or `Idempotency-Key`. It is compared exactly. A missing value as a program prints it,
            such as `undefined`, is refused, and so is an id that a float has rounded.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        attempt:
          type: string
          description: The `attempt` in the grant's reply.
          minLength: 1
          maxLength: 128
      additionalProperties: false
    ReleaseToken:
      type: object
      required:
      - token
      - attempt
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: `default`.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        token:
          type: string
          description: As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.
        attempt:
          type: string
          description: The `attempt` in the grant's reply.
          minLength: 1
          maxLength: 128
      additionalProperties: false
    Status:
      type: object
      description: What the store has.
      required:
      - state
      properties:
        state:
          type: string
          description: |-
            `unknown`, `issued`, `granted`, `released`, `completed` or `cancelled`; with `first_sent_at`, also `forgotten`.
            `unknown` does not mean "it never ran": records are kept only for the retention.
        attempt:
          type: string
          description: The last holder. Once sure that it is dead, complete or release with this.
        fence:
          type: integer
          format: int64
          description: How many holders there have been.
          minimum: 0
        takeover:
          type: boolean
          description: Whether any holder was taken over.
        granted_at:
          type: string
          format: date-time
          description: When the last holder was first granted.
        lease_expires_at:
          type: string
          format: date-time
          description: When the lease of a `granted` record ends, or ended.
        expires_at:
          type: string
          format: date-time
          description: 'When the state becomes `unknown`: an issued token''s expiry, or the end of a record''s retention.'
        result:
          description: What complete sent, byte for byte.
      example:
        state: completed
        attempt: 5d0b…
        fence: 1
        result:
          order_id: 1001
    StatusKey:
      type: object
      required:
      - scope
      - subject
      - key
      properties:
        scope:
          type: string
          description: The operation, such as `checkout`.
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        key:
          type:
          - string
          - integer
          description: |-
            The caller's own serial number or `Idempotency-Key`. It is compared exactly. A missing value as a program prints it,
            such as `undefined`, is refused, and so is an id that a float has rounded.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        first_sent_at:
          type:
          - string
          - number
          - 'null'
          format: date-time
          description: |-
            A time no later than the operation's first try, such as when the cart was made. It comes from a server's clock, and is
            the same with every try. Send Unix seconds or milliseconds, or text with an offset or UTC. With it, a key that the
            store may have forgotten is never granted in silence. A store that can lose writes takes no new key without it.
            If it is up to 5 seconds ahead of the store's clock, the call waits for that.
      additionalProperties: false
    StatusToken:
      type: object
      required:
      - token
      properties:
        scope:
          type:
          - string
          - 'null'
          description: 'The operation, such as `checkout`. Default: `default`.'
          minLength: 1
          maxLength: 128
        subject:
          type:
          - string
          - integer
          - 'null'
          description: The user or cart; only the same subject finds the record. `42` equals `"42"`.
          minLength: 1
          maxLength: 255
          minimum: -9223372036854775808
          maximum: 18446744073709551615
        token:
          type: string
          description: As issued; dashes and upper case make no difference. A malformed or empty one is an unknown token.
      additionalProperties: false
