/** Where a row's images stand in its prompt. */

import type { Drawing, Picture } from "../images/picture.js";
import type { ImagePlan } from "../models/vision.js";
import type { PlacedView, View } from "../nn/layout.js";
import { blameAsync, must, UserError } from "../util/errors.js";
import { sum } from "../util/numbers.js";
import type { Message } from "./chat.js";

type Part = { type: "image" } | { type: "text"; text: string };

/** Messages that place no image themselves get them all before the text of the last one from the user. */
export function withImages(messages: readonly Message[], count: number): readonly Message[] {
  const placed = sum(messages.map((message) => message.images?.length ?? 0));
  if (placed === count) return messages;
  if (placed > 0) throw new UserError(`the prompt has places for ${placed} images, and the row has ${count}`);
  const last = messages.findLast(({ role }) => role === "user");
  if (!last) throw new UserError("the prompt has no message from the user for its images to go in");
  return messages.map((message) => (message === last ? { ...last, images: Array(count).fill(0) } : message));
}

/** A message as the templates of vision models take it. */
export function partsOf({ content, images = [] }: Message, quote: (text: string) => string): Part[] {
  return [0, ...images].flatMap((from, i): Part[] => {
    const text = quote(content.slice(from, images[i]));
    const parts: Part[] = text === "" && images.length > 0 ? [] : [{ type: "text", text }];
    return i === 0 ? parts : [{ type: "image" }, ...parts];
  });
}

/** `place` names the row, since the image is decoded much later. */
export function viewsOf(image: Drawing, plan: ImagePlan, place: string): View[] {
  const keys = plan.views.map((_, i) => `${i} ${image.key}`);
  const load = (): Promise<[string, Picture][]> =>
    blameAsync(place, async () => {
      const picture = await image.draw();
      if (picture.width !== image.width || picture.data.length !== 3 * image.width * image.height) {
        throw new Error(`the image is no longer ${image.width}×${image.height} pixels of three bytes`);
      }
      return plan.cut(picture).map((view, i) => [must(keys[i]), view]);
    });
  return plan.views.map((view, i) => ({ ...view, key: must(keys[i]), load }));
}

/** Gives each view the next run of slots in `tokens`. */
export function placeViews(tokens: readonly number[], slotId: number, views: readonly View[]): PlacedView[] {
  if (tokens.filter((token) => token === slotId).length !== sum(views.map((view) => view.count))) {
    throw new UserError("the model's chat template does not give each image one place");
  }
  let end = 0;
  return views.map((view) => {
    end = tokens.indexOf(slotId, end) + view.count;
    return { ...view, start: end - view.count };
  });
}
