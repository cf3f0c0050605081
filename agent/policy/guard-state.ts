/** What the guard has done about a run, and so what is still news. */
import type { GuardState } from '../model/task.js';

export type Happening = 'passed warnAt' | 'passed its limit' | 'was signalled' | 'cannot be killed';

export interface Transition {
  readonly state: GuardState;
  /** Whether the operator and the owner are to hear of it. */
  readonly isNews: boolean;
}

export function transition(state: GuardState, happening: Happening): Transition {
  switch (happening) {
    case 'passed warnAt':
      return state === 'watching' ? { state: 'warned', isNews: true } : { state, isNews: false };
    case 'passed its limit':
      return { state: 'over', isNews: state !== 'over' };
    case 'was signalled':
      return { state: 'killing', isNews: state !== 'killing' };
    case 'cannot be killed':
      return { state: 'unkillable', isNews: state !== 'unkillable' };
  }
}
