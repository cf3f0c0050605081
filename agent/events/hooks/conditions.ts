/** Some events begin a condition that lasts, and others end it. */
import type { AgentEvent, EventType } from '../../model/event.js';

const BEGUN_BY = new Map<EventType, EventType>([
  ['node.pressure', 'node.pressure'],
  ['node.recovered', 'node.pressure'],
  ['disk.stalled', 'disk.stalled'],
  ['disk.recovered', 'disk.stalled'],
]);

/** The type that begins the condition which this type begins or ends. Undefined for all other types. */
export function firingTypeOf(type: EventType): EventType | undefined {
  return BEGUN_BY.get(type);
}

/** The same for a condition's beginning and its end. */
export function conditionOf({ type, setting, path }: AgentEvent): string | undefined {
  const firingType = firingTypeOf(type);
  return firingType && JSON.stringify([firingType, setting, path]);
}

export class Conditions {
  private readonly begun = new Map<string, AgentEvent>();

  firing(): AgentEvent[] {
    return [...this.begun.values()];
  }

  /** Returns the beginning of the condition that this event ends, if that is known. */
  observe(event: AgentEvent): AgentEvent | undefined {
    const condition = conditionOf(event);
    if (condition === undefined) {
      return undefined;
    }
    if (event.type === firingTypeOf(event.type)) {
      this.begun.set(condition, event);
      return undefined;
    }
    const beginning = this.begun.get(condition);
    this.begun.delete(condition);
    return beginning;
  }

  /** Makes `events` all the pressure that there is. Returns those that were not known. */
  replacePressure(events: AgentEvent[]): AgentEvent[] {
    const lasting = new Set(events.map(conditionOf));
    for (const [condition, { type }] of this.begun) {
      if (type === 'node.pressure' && !lasting.has(condition)) {
        this.begun.delete(condition);
      }
    }
    const known = new Set(this.firing().map(conditionOf));
    const unknown = events.filter((event) => !known.has(conditionOf(event)));
    for (const event of unknown) {
      this.observe(event);
    }
    return unknown;
  }
}
