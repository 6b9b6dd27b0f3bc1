"use strict";

class NoEffect extends Error {}

class Refused extends Error {
  constructor(problem) {
    super(problem.detail);
    this.status = problem.status;
    this.code = problem.code;
    this.reason = problem.reason;
    this.result = problem.result;
    this.granted_at = problem.granted_at;
    this.lease_expires_at = problem.lease_expires_at;
  }
}

class Unavailable extends Error {}

class GrantLost extends Error {
  constructor(message, result) {
    super(message);
    this.result = result;
  }
}

class ResultNotKept extends Error {}

module.exports = { GrantLost, NoEffect, Refused, ResultNotKept, Unavailable };
