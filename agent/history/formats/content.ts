/** Reads what a Hadoop history says about the job as a whole. The content is untrusted, and may be of any size. */
import { gunzipSync } from 'node:zlib';
import { messageOf } from '../../text/errors.js';
import type { Claims } from '../job.js';
import type { StoredFile } from '../storage/folder.js';
import { endsOfBytes, readEnds } from './ends.js';
import { claimsInJsonEvents, isJsonHistory } from './jhist.js';
import { claimsInRecords } from './records.js';

/** The event that names the job follows a schema of about 10 KiB. */
const START_BYTES = 64 * 1024;
const MAX_UNZIPPED_BYTES = 64 * 2 ** 20;
const GZIP_MAGIC = Buffer.of(0x1f, 0x8b, 8);
const BINARY_MAGIC = Buffer.from('Avro-Binary');

/** `name` stops reading once the job's name is known. */
export type Depth = 'name' | 'all';

export async function claimsInHadoopHistory(file: StoredFile, depth: Depth): Promise<Claims> {
  const { lengthBytes } = file.status;
  if (lengthBytes === 0) {
    return {};
  }
  const start = await file.read({ start: 0, end: Math.min(START_BYTES, lengthBytes) });
  if (startsWith(start, BINARY_MAGIC)) {
    const { claimsInBinaryEvents } = await import('./avro.js');
    return claimsInBinaryEvents(file, start, (claims) => depth === 'name' && claims.name !== undefined);
  }
  // By its magic number: a job's name may end in ".gz" too.
  if (startsWith(start, GZIP_MAGIC)) {
    return claimsInGzip(file);
  }
  if (depth === 'name' || start.length === lengthBytes) {
    const claims = claimsInText([start.toString()]);
    if (claims.name !== undefined || start.length === lengthBytes) {
      return claims;
    }
  }
  return claimsInText(await readEnds(file));
}

async function claimsInGzip(file: StoredFile): Promise<Claims> {
  if (file.status.lengthBytes > MAX_UNZIPPED_BYTES) {
    return { unreadable: 'it is gzipped, and over 64 MiB' };
  }
  const zipped = await file.read({ start: 0, end: file.status.lengthBytes });
  try {
    return claimsInText(endsOfBytes(gunzipSync(zipped, { maxOutputLength: MAX_UNZIPPED_BYTES })));
  } catch (error) {
    return { unreadable: `it does not unpack to at most 64 MiB (${messageOf(error)})` };
  }
}

function claimsInText(pieces: string[]): Claims {
  const [head = ''] = pieces;
  if (head.startsWith('Meta ')) {
    return claimsInRecords(pieces, 1);
  }
  if (head.startsWith('Job')) {
    return claimsInRecords(pieces, 0);
  }
  return isJsonHistory(head) ? claimsInJsonEvents(pieces) : { unreadable: "it is in none of Hadoop's formats" };
}

function startsWith(bytes: Buffer, magic: Buffer): boolean {
  return bytes.subarray(0, magic.length).equals(magic);
}
