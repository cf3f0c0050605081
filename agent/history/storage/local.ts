/** A directory on this machine. Its calls are synchronous underneath, which is several times as fast. */
/* eslint-disable @typescript-eslint/require-await -- `async` makes a failure a rejection, as on any other storage. */
import fs from 'node:fs';
import path from 'node:path';
import { Dir } from '../../linux/dir.js';
import type { File } from '../../linux/file.js';
import { lockHolder, tryLock } from '../../linux/lock.js';
import { Pace } from '../../linux/pace.js';
import { check, codeOf, sys } from '../../linux/sys.js';
import { findAccount } from '../../linux/users.js';
import type { FileStat, Range } from '../../model/file.js';
import {
  CHUNK_BYTES,
  type Content,
  chunksOf,
  type Folder,
  type Item,
  type RenameOptions,
  type Status,
  type StoredFile,
} from './folder.js';

export class LocalFolder implements Folder {
  readonly isRemote = false;

  private constructor(
    private readonly dir: Dir,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** For a path that the operator named, which may go through links. */
  static open(directory: string, signal?: AbortSignal): LocalFolder | undefined {
    try {
      return new LocalFolder(Dir.open(directory), signal);
    } catch (error) {
      if (codeOf(error) === 'ENOENT') {
        return undefined;
      }
      throw error;
    }
  }

  /** The same, first making what is missing of the path. */
  static make(directory: string, signal?: AbortSignal): LocalFolder {
    const present = LocalFolder.open(directory, signal);
    if (present) {
      return present;
    }
    using parent = LocalFolder.make(path.dirname(directory));
    parent.dir.makeFolder(path.basename(directory), 0o755);
    return new LocalFolder(Dir.open(directory), signal);
  }

  async *list(): AsyncGenerator<Item[]> {
    for (const batch of this.dir.batches()) {
      yield batch.map(({ name, type }) => ({
        name,
        type: typeOf(type === 'unknown' ? this.dir.stat(name)?.type : type),
      }));
    }
  }

  async status(name: string): Promise<Status | undefined> {
    const stat = this.dir.stat(name);
    return stat && statusOf(stat);
  }

  async enter(name: string): Promise<Folder | undefined> {
    const dir = this.dir.enter(name);
    return dir && new LocalFolder(dir, this.signal);
  }

  async open(name: string): Promise<StoredFile | undefined> {
    const file = this.dir.openFile(name);
    return file && new LocalFile(file);
  }

  async create(name: string, content: Content): Promise<void> {
    this.dir.unlink(name);
    using file = this.dir.create(name);
    for await (const chunk of content()) {
      sys.write(file.fd, chunk, null);
    }
    // Whatever the umask: the mode of `done` decides who may search.
    sys.setMode(file.fd, 0o644);
    sys.sync(file.fd);
  }

  async createCopy(name: string, source: StoredFile): Promise<void> {
    using target = this.dir.create(name);
    if (source instanceof LocalFile) {
      await copyLocal(source.file, target, new Pace(this.signal));
    } else {
      await download(source, target);
    }
    sys.sync(target.fd);
  }

  async makeFolder(name: string, model: Status): Promise<Folder> {
    const isNew = this.dir.makeFolder(name, model.mode);
    const dir = this.dir.enter(name);
    if (!dir) {
      throw new Error(`${name} was removed as soon as it was made`);
    }
    try {
      if (isNew) {
        giveAway(dir.fd, model);
        sys.setMode(dir.fd, model.mode);
      }
      return new LocalFolder(dir, this.signal);
    } catch (error) {
      dir.close();
      throw error;
    }
  }

  async rename(name: string, newName: string, { to = this, replace }: RenameOptions = {}): Promise<boolean> {
    if (!(to instanceof LocalFolder)) {
      return false;
    }
    try {
      this.dir.rename(name, newName, replace ? 'replace' : 'keep', to.dir);
      return true;
    } catch (error) {
      if (codeOf(error) === 'EXDEV') {
        return false;
      }
      throw error;
    }
  }

  async remove(name: string): Promise<void> {
    this.dir.unlink(name);
  }

  async removeFolder(name: string): Promise<boolean> {
    return this.dir.removeFolder(name);
  }

  async sync(): Promise<void> {
    this.dir.sync();
  }

  /** The kernel's lock, on a descriptor of its own. */
  async tryLock(): Promise<AsyncDisposable | undefined> {
    const held = this.dir.enter('');
    if (held && tryLock(held)) {
      return { [Symbol.asyncDispose]: async () => held.close() };
    }
    held?.close();
    return undefined;
  }

  async lockHolder(): Promise<string | undefined> {
    const pid = lockHolder(this.dir);
    return pid === undefined ? undefined : `process ${pid}`;
  }

  [Symbol.dispose](): void {
    this.dir.close();
  }
}

class LocalFile implements StoredFile {
  readonly status: Status;

  constructor(readonly file: File) {
    this.status = statusOf(file.stat);
  }

  async read({ start, end }: Range, scratch?: Buffer): Promise<Buffer> {
    if (!scratch || scratch.length < end - start) {
      return this.file.read({ start, end });
    }
    return scratch.subarray(0, fs.readSync(this.file.fd, scratch, 0, end - start, start));
  }

  /** The kernel will not say for another user's file unless we are root, nor on NFS. */
  hasWriter(): boolean {
    try {
      return !this.file.takeLease();
    } catch (error) {
      if (codeOf(error) === 'EACCES' || codeOf(error) === 'EINVAL') {
        return false;
      }
      throw error;
    }
  }

  [Symbol.dispose](): void {
    this.file.close();
  }
}

function typeOf(type: FileStat['type'] | undefined): Item['type'] {
  return type === 'file' || type === 'directory' ? type : 'other';
}

function statusOf(stat: FileStat): Status {
  return {
    type: typeOf(stat.type),
    identity: `${stat.device}:${stat.inode}:${stat.birthMs}`,
    lengthBytes: stat.lengthBytes,
    mtimeMs: stat.mtimeMs,
    changedMs: stat.ctimeMs,
    mode: stat.mode,
    links: stat.links,
    owner: stat.uid,
    group: stat.gid,
  };
}

/** Keeps holes, the ACL, and the mtime to the nanosecond. */
async function copyLocal(source: File, target: File, pace: Pace): Promise<void> {
  const { lengthBytes } = source.stat;
  for (let start = 0; start < lengthBytes; start += CHUNK_BYTES) {
    source.copyTo(target, { start, end: Math.min(start + CHUNK_BYTES, lengthBytes) }, start);
    await pace.step();
  }
  sys.setLength(target.fd, lengthBytes);
  try {
    target.takeAccessFrom(source);
  } catch (error) {
    // Only root may give a file away. Anyone else gets a copy of their own, as from `cp -p`.
    if (codeOf(error) !== 'EPERM' || process.geteuid?.() === 0) {
      throw error;
    }
    sys.setMode(target.fd, source.stat.mode & 0o777);
  }
  check(sys.setMtime(target.fd, source.mtimeNs()), 'set the time of a copy');
}

async function download(source: StoredFile, target: File): Promise<void> {
  for await (const chunk of chunksOf(source)) {
    sys.write(target.fd, chunk, null);
  }
  giveAway(target.fd, source.status);
  sys.setMode(target.fd, source.status.mode & 0o777);
  check(sys.setMtime(target.fd, BigInt(source.status.mtimeMs) * 1_000_000n), 'set the time of a copy');
}

/** An owner from HDFS is a name, which this machine may not know. A group from there is not looked up. */
function giveAway(fd: number, { owner, group }: Status): void {
  if (process.geteuid?.() !== 0) {
    return;
  }
  const uid = typeof owner === 'number' ? owner : findAccount(owner)?.uid;
  sys.setOwner(fd, uid ?? -1, typeof group === 'number' ? group : -1);
}
