/** Jobs in `incoming` that the archive will not take as they are. Each is looked at again only once its files change. */
import { messageOf } from '../text/errors.js';
import { type Group, idOf, type Left, type SourceFolders } from './sources.js';
import { StorageFailure } from './storage/folder.js';

export interface Refusal {
  group: Group;
  left: Left;
  untilMs: number;
  /** Changes when any of the files does. */
  state?: string;
}

export class Refusals {
  private readonly earlier = new Map<string, Refusal>();
  private readonly present: Refusal[] = [];

  constructor(private readonly folders: SourceFolders) {}

  async recall(refusals: Refusal[], nowMs: number): Promise<void> {
    for (const refusal of refusals) {
      const { group, untilMs, state } = refusal;
      if (nowMs < untilMs && (await this.stateOf(group)) === state) {
        this.earlier.set(idOf(group, group.key), refusal);
      }
    }
  }

  /** Why the last pass left these very files, if it did. */
  standingFor(group: Group): Left | undefined {
    const refusal = this.earlier.get(idOf(group, group.key));
    if (refusal?.group.names.join('/') !== group.names.join('/')) {
      return undefined;
    }
    this.present.push(refusal);
    return refusal.left;
  }

  add(group: Group, left: Left, untilMs: number): void {
    this.present.push({ group, left, untilMs });
  }

  async toRemember(): Promise<Refusal[]> {
    for (const refusal of this.present) {
      refusal.state ??= await this.stateOf(refusal.group);
    }
    return this.present;
  }

  private async stateOf(group: Group): Promise<string> {
    try {
      this.folders.trim();
      const folder = await this.folders.open(group);
      const times: (number | undefined)[] = [];
      for (const name of group.names) {
        times.push((await folder.status(name))?.changedMs);
      }
      return times.join();
    } catch (error) {
      if (error instanceof StorageFailure) {
        throw error;
      }
      return messageOf(error);
    }
  }
}
