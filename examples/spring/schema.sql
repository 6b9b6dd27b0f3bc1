CREATE TABLE orders (
    id        BIGINT AUTO_INCREMENT PRIMARY KEY,
    customer  VARCHAR(255) NOT NULL,
    -- The form's first token. It stays when the token is replaced.
    reference CHAR(32) NOT NULL UNIQUE,
    sku       VARCHAR(64) NOT NULL
);
CREATE TABLE stock (sku VARCHAR(64) PRIMARY KEY, units INT NOT NULL);
INSERT INTO stock VALUES ('mug', 500), ('teapot', 0);
