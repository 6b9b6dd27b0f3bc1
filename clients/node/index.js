// Runs work once, through idemtoken. index.d.ts has the types and says what each name means.
// It is CommonJS, which both `import` and `require` load, so a program that uses both has one NoEffect class.
"use strict";

const { Idemtoken } = require("./src/client.js");
const { GrantLost, IdemtokenError, NoEffect, Refused, ResultNotKept, Unavailable } = require("./src/errors.js");
const { Found } = require("./src/finding.js");

module.exports = { Found, GrantLost, Idemtoken, IdemtokenError, NoEffect, Refused, ResultNotKept, Unavailable };
