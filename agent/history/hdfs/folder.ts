/** A directory on HDFS, through WebHDFS. */
import path from 'node:path';
import { parseHdfsLocation } from '../../config/history-location.js';
import { userName } from '../../linux/users.js';
import type { Range } from '../../model/file.js';
import type { HdfsSettings } from '../../model/history-settings.js';
import {
  type Content,
  chunksOf,
  exists,
  type Folder,
  type Item,
  type RenameOptions,
  type Status,
  type StoredFile,
} from '../storage/folder.js';
import { nameNodesOf } from './addresses.js';
import { type Call, Cluster } from './cluster.js';
import type { HdfsLock } from './lock.js';
import { isRefusal, MISSING } from './refusal.js';
import { getStatus, listPages } from './status.js';

const RELEASE_WAIT_MS = 2000;

/** What a folder shares with all that are entered from it. */
interface Session {
  cluster: Cluster;
  signal?: AbortSignal;
  lock?: HdfsLock;
}

export class HdfsFolder implements Folder {
  readonly isRemote = true;

  private constructor(
    private readonly session: Session,
    private readonly path: string,
  ) {}

  /** It may not exist: `enter('')` tells. */
  static at(location: string, settings: HdfsSettings = {}, signal?: AbortSignal): HdfsFolder {
    const parsed = parseHdfsLocation(location);
    return new HdfsFolder({ cluster: Cluster.at(nameNodesOf(parsed, settings), settings), signal }, parsed.path);
  }

  async make(): Promise<Folder> {
    if (!(await this.enter(''))) {
      await this.change('MKDIRS', '', { permission: '755' });
    }
    return this;
  }

  list(): AsyncIterable<Item[]> {
    return listPages(this.session.cluster, this.call('LISTSTATUS_BATCH', ''));
  }

  async status(name: string): Promise<Status | undefined> {
    return getStatus(this.session.cluster, this.call('GETFILESTATUS', name));
  }

  async enter(name: string): Promise<Folder | undefined> {
    const status = await this.status(name);
    if (status && status.type !== 'directory') {
      throw Object.assign(new Error(`${this.pathOf(name)} is not a directory`), { code: 'ENOTDIR' });
    }
    return status && new HdfsFolder(this.session, this.pathOf(name));
  }

  async open(name: string): Promise<StoredFile | undefined> {
    const status = await this.status(name);
    if (!status) {
      return undefined;
    }
    if (status.type !== 'file') {
      throw new Error(`${this.pathOf(name)} is not a regular file`);
    }
    return {
      status,
      read: (range) => this.read(name, range, status.lengthBytes),
      hasWriter: () => false,
      [Symbol.dispose]: () => undefined,
    };
  }

  async create(name: string, content: Content): Promise<void> {
    await this.upload(name, 0o644, content);
  }

  async createCopy(name: string, source: StoredFile): Promise<void> {
    const { mode, mtimeMs } = source.status;
    await this.upload(name, mode & 0o777, () => chunksOf(source));
    await this.change('SETTIMES', name, { modificationtime: Math.max(0, Math.floor(mtimeMs)) });
    await this.giveAway(name, source.status);
  }

  async makeFolder(name: string, model: Status): Promise<Folder> {
    const present = await this.enter(name);
    if (present) {
      return present;
    }
    await this.change('MKDIRS', name, { permission: (model.mode & 0o1777).toString(8) });
    await this.giveAway(name, model);
    return new HdfsFolder(this.session, this.pathOf(name));
  }

  async rename(name: string, newName: string, { to = this, replace }: RenameOptions = {}): Promise<boolean> {
    if (!(to instanceof HdfsFolder) || !to.session.cluster.isSameAs(this.session.cluster)) {
      return false;
    }
    // With an option, HDFS fails with a reason. With none it answers "false", or moves the file into a directory of that name.
    const parameters = { destination: to.pathOf(newName), renameoptions: replace ? 'OVERWRITE' : 'NONE' };
    const call: Call = { ...this.call('RENAME', name, parameters), method: 'PUT' };
    let tries = 0;
    call.beforeTry = async () => {
      tries++;
      await (to.session.lock ?? this.session.lock)?.confirm();
    };
    try {
      const answer = await this.session.cluster.send(call);
      if (answer.includes('false')) {
        throw new Error(`HDFS did not rename ${call.path} to ${parameters.destination}`);
      }
    } catch (error) {
      if (isRefusal(error, 'IOException') && error.message.includes('encryption zone')) {
        return false;
      }
      // A try whose answer was lost may have done it.
      const wasDone = tries > 1 && isRefusal(error, MISSING) && (await exists(to, newName));
      if (!wasDone) {
        throw error;
      }
    }
    return true;
  }

  async remove(name: string): Promise<void> {
    await this.change('DELETE', name, { recursive: false });
  }

  async removeFolder(name: string): Promise<boolean> {
    try {
      await this.remove(name);
      return true;
    } catch (error) {
      if (isRefusal(error, 'PathIsNotEmptyDirectoryException')) {
        return false;
      }
      throw error;
    }
  }

  /** The name node has logged each change by the time that it answers. */
  sync(): Promise<void> {
    return Promise.resolve();
  }

  async tryLock(): Promise<AsyncDisposable | undefined> {
    const { cluster, signal } = this.session;
    const { HdfsLock } = await import('./lock.js');
    const own: Session = { cluster, signal };
    const lock = await HdfsLock.take(new HdfsFolder(own, this.path), () => cluster.nowMs());
    this.session.lock = lock;
    return (
      lock && {
        [Symbol.asyncDispose]: async () => {
          // Work that was told to stop still gives the lock back, but does not wait long to.
          own.signal = signal?.aborted ? AbortSignal.timeout(RELEASE_WAIT_MS) : signal;
          await lock[Symbol.asyncDispose]();
        },
      }
    );
  }

  async lockHolder(): Promise<string | undefined> {
    const { HdfsLock } = await import('./lock.js');
    return HdfsLock.holder(this);
  }

  [Symbol.dispose](): void {
    // Nothing is held open.
  }

  private async read(name: string, range: Range, lengthBytes: number): Promise<Buffer> {
    const { start } = range;
    const end = Math.min(range.end, lengthBytes);
    if (end <= start) {
      return Buffer.alloc(0);
    }
    // One byte past the end shows if a longer file has taken the name.
    const length = end - start + Number(end === lengthBytes);
    const bytes = await this.session.cluster.send(this.call('OPEN', name, { offset: start, length }));
    if (bytes.length !== end - start) {
      throw new Error(`HDFS gave ${bytes.length} bytes of ${this.pathOf(name)} where ${end - start} were due`);
    }
    return bytes;
  }

  private async upload(name: string, mode: number, content: Content): Promise<void> {
    let sentBytes = 0;
    async function* counted(): AsyncGenerator<Buffer> {
      sentBytes = 0;
      for await (const piece of content()) {
        sentBytes += piece.length;
        yield piece;
      }
    }
    await this.change('CREATE', name, { overwrite: true, permission: mode.toString(8) }, counted);
    const storedBytes = (await this.status(name))?.lengthBytes;
    if (storedBytes !== sentBytes) {
      throw new Error(`HDFS has ${storedBytes ?? 0} bytes of ${this.pathOf(name)} where ${sentBytes} were sent`);
    }
  }

  /** Only HDFS's superuser may change an owner, and only a member a group. A local group's id means nothing there. */
  private async giveAway(name: string, model: Status): Promise<void> {
    const owner = typeof model.owner === 'number' ? userName(model.owner) : model.owner;
    const { group } = model;
    const wishes: Call['parameters'][] = typeof group === 'string' ? [{ owner, group }, { group }] : [{ owner }];
    for (const wish of wishes) {
      try {
        await this.change('SETOWNER', name, wish);
        return;
      } catch (error) {
        if (!isRefusal(error, 'AccessControlException', 'IllegalArgumentException')) {
          throw error;
        }
      }
    }
  }

  private async change(op: string, name: string, parameters: Call['parameters'], content?: Content): Promise<void> {
    await this.session.cluster.send({
      ...this.call(op, name, parameters),
      method: op === 'DELETE' ? 'DELETE' : 'PUT',
      content,
      beforeTry: async () => this.session.lock?.confirm(),
    });
  }

  private call(op: string, name: string, parameters?: Call['parameters']): Call {
    return { method: 'GET', op, path: this.pathOf(name), parameters, signal: this.session.signal };
  }

  private pathOf(name: string): string {
    if (name.split('/').includes('..')) {
      throw new Error(`${name} leads out of ${this.path}`);
    }
    return path.posix.join(this.path, name);
  }
}
