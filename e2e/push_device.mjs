// A device's side of Web Push, on Node's http_ece and its own crypto. Each line is JSON.
// It prints its keys. For each push that it reads, it prints the message and the signed claims.

import { createECDH, createPublicKey, randomBytes, verify } from "node:crypto";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const ece = createRequire(new URL("../.e2e/", import.meta.url))("http_ece");
const [privateKey, auth] = [createECDH("prime256v1"), randomBytes(16).toString("base64url")];
console.log(JSON.stringify({ p256dh: privateKey.generateKeys("base64url"), auth }));

for await (const line of createInterface({ input: process.stdin })) {
  const { body, authorization } = JSON.parse(line);
  const [, signed, claims, signature, key] = /^vapid t=([^.]+\.([^.]+))\.(\S+), k=(\S+)$/.exec(authorization);
  const point = Buffer.from(key, "base64url");
  const [x, y] = [1, 33].map((at) => point.subarray(at, at + 32).toString("base64url"));
  const signer = createPublicKey({ format: "jwk", key: { kty: "EC", crv: "P-256", x, y } });
  const options = { key: signer, dsaEncoding: "ieee-p1363" };
  if (!verify("sha256", Buffer.from(signed), options, Buffer.from(signature, "base64url")))
    throw new Error("The signature is wrong.");
  const plain = ece.decrypt(Buffer.from(body, "base64"), { privateKey, authSecret: auth });
  const told = JSON.parse(Buffer.from(claims, "base64url"));
  console.log(JSON.stringify({ message: plain.toString(), key, claims: told }));
}
