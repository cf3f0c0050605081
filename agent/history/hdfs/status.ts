/** Reads what the name node says of files and directories. */
import type { Item, Status } from '../storage/folder.js';
import type { Call, Cluster } from './cluster.js';
import { isRefusal, MISSING } from './refusal.js';

const TYPES: Record<string, Item['type']> = { FILE: 'file', DIRECTORY: 'directory' };

interface FileStatus {
  pathSuffix: string;
  type: string;
  fileId: number;
  length: number;
  modificationTime: number;
  permission: string;
  owner: string;
  group: string;
  aclBit?: boolean;
}

interface DirectoryListing {
  partialListing?: { FileStatuses?: { FileStatus?: FileStatus[] } };
  remainingEntries?: number;
}

export async function getStatus(cluster: Cluster, call: Call): Promise<Status | undefined> {
  const answer = await orMissing(cluster.json(call));
  const found = answer?.FileStatus as FileStatus | undefined;
  if (answer && typeof found?.length !== 'number') {
    throw cluster.notWebHdfs(call, JSON.stringify(answer));
  }
  return found && statusOf(call.path, found);
}

export async function* listPages(cluster: Cluster, call: Call): AsyncGenerator<Item[]> {
  let parameters: Call['parameters'];
  for (;;) {
    const answer = await orMissing(cluster.json({ ...call, parameters }));
    if (!answer) {
      return;
    }
    const listing = answer.DirectoryListing as DirectoryListing | undefined;
    const page = listing?.partialListing?.FileStatuses?.FileStatus;
    const startAfter = page?.at(-1)?.pathSuffix;
    const isRepeated = startAfter !== undefined && startAfter === parameters?.startAfter;
    if (!page || isRepeated) {
      throw cluster.notWebHdfs(call, JSON.stringify(answer));
    }
    yield page.map(({ pathSuffix, type }) => ({ name: pathSuffix, type: TYPES[type] ?? 'other' }));
    if (!listing.remainingEntries || startAfter === undefined) {
      return;
    }
    parameters = { startAfter };
  }
}

async function orMissing<Value>(answer: Promise<Value>): Promise<Value | undefined> {
  try {
    return await answer;
  } catch (error) {
    if (isRefusal(error, MISSING)) {
      return undefined;
    }
    throw error;
  }
}

function statusOf(location: string, found: FileStatus): Status {
  const mode = Number.parseInt(found.permission, 8);
  return {
    type: TYPES[found.type] ?? 'other',
    identity: `${found.fileId}:${location}`,
    lengthBytes: found.length,
    mtimeMs: found.modificationTime,
    changedMs: found.modificationTime,
    // Beside an ACL the group's bits are its mask. A copy has no ACL, so there they would let the whole group in.
    mode: found.aclBit && found.type === 'FILE' ? mode & ~0o070 : mode,
    links: 1,
    owner: found.owner,
    group: found.group,
  };
}
