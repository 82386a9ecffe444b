// Usage: crashes.mjs URL CA_FILE ITEMS. Plays the client of crash_scenario.py.
import crypto from "crypto";
import { once } from "events";
import fs from "fs";
import http2 from "http2";
import { buffer } from "stream/consumers";

const [url, caFile, count] = process.argv.slice(2);
const session = http2.connect(url, { ca: fs.readFileSync(caFile) });
const get = (target) => buffer(session.request({ ":path": target }));

await get("/page");
const sum = get("/file").then((body) => crypto.createHash("sha256").update(body).digest("hex"));
const order = session.request({ ":method": "POST", ":path": "/order" }).end("one").resume();
const status = once(order, "response").then(([head]) => head[":status"]);
const items = await Promise.all(
  Array.from({ length: Number(count) }, async (_, n) => {
    const body = await get(`/item?${n}`);
    await get(`/seen?${n}`);
    return `${body}` === `${n}`;
  }),
);
await get(`/result?${await sum},${items.filter((good) => good).length},${await status}`);
session.close();
